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
