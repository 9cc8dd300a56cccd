// The page works without this script, and the server enforces every wait.

// After an error, reloading must not post the form again. And the Back button
// must return to this step, not to the one that the browser has reached by then.
history.replaceState(null, '', document.body.dataset.url);

// Back must not show a step from before the sign-in, or the signed-in page after signing out.
addEventListener('pageshow', (event) => {
  const showsSignedIn = String(document.getElementById('user') !== null);
  const fromHistory = event.persisted || performance.getEntriesByType('navigation')[0]?.type === 'back_forward';
  if (fromHistory && showsSignedIn !== sessionStorage.showedSignedIn) return location.replace('/');
  sessionStorage.showedSignedIn = showsSignedIn;
});

// To correct a digit, start from the end of the number.
const phone = document.getElementById('phone');
phone?.setSelectionRange(phone.value.length, phone.value.length);

// A second click would spend another attempt, or be too early for another message,
// so it is ignored. That ends when the person presses Stop, or after five seconds.
let ignoreUntil = 0;
let restoreButton = () => {};
addEventListener('submit', (event) => {
  if (Date.now() < ignoreUntil) return event.preventDefault();
  restoreButton();
  ignoreUntil = Date.now() + 5000;
  const button = event.target.querySelector('[data-busy]');
  if (!button) return;
  const label = [...button.childNodes];
  button.replaceChildren(button.dataset.busy);
  button.ariaBusy = 'true';
  restoreButton = () => {
    button.replaceChildren(...label);
    button.ariaBusy = null;
  };
});
const stopped = () => {
  ignoreUntil = 0;
  restoreButton();
};
addEventListener('pageshow', (event) => event.persisted && stopped());
window.navigation?.addEventListener('navigateerror', stopped);

// As wait.String in page.go.
function inWords(seconds) {
  const minutes = Math.ceil(seconds / 60);
  if (seconds <= 90) return `${seconds} s`;
  if (minutes < 120) return `${minutes} min`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// Count each wait down. Then enable its button, and remove a message that is no longer true.
for (const wait of document.querySelectorAll('[data-wait]')) {
  const end = Date.now() + wait.dataset.wait * 1000;
  const button = wait.closest('button');
  const message = wait.closest('#problem') ?? document.querySelector('[data-until-resend]');
  const tick = () => {
    const left = Math.ceil((end - Date.now()) / 1000);
    if (button) button.disabled = left > 0;
    if (left > 0) {
      wait.textContent = ` in ${inWords(left)}`;
      setTimeout(tick, 250);
      return;
    }
    wait.remove();
    message?.remove();
    if (button?.autofocus) button.focus();
  };
  tick();
}
