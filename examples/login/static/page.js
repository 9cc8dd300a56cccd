// After an error, reloading must not post the form again.
history.replaceState(null, '', '/');

// A second click would spend the code and discard the first click's sign-in.
let submitted = false;
addEventListener('pageshow', () => { submitted = false; });
addEventListener('submit', (event) => {
  if (submitted) event.preventDefault();
  submitted = true;
});

// Counts the resend button down. The server enforces the wait, with or without this.
const resend = document.getElementById('resend');
if (resend) {
  const opens = Date.now() + resend.dataset.wait * 1000;
  const tick = () => {
    const left = Math.ceil((opens - Date.now()) / 1000);
    resend.disabled = left > 0;
    resend.textContent = left > 0 ? `Send again in ${left} s` : 'Send again';
    if (left > 0) setTimeout(tick, 250);
  };
  tick();
}
