// Tells the server this browser's time zone, in which it then writes every time.
document.cookie = `tz=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=${document.currentScript.dataset.root}; max-age=31536000; samesite=lax`;
