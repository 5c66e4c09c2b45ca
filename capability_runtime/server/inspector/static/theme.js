// Not a module, so that it runs before the first paint and a dark page never flashes white.
try {
  document.documentElement.dataset.theme = localStorage.getItem("caprt.theme") ?? "system";
} catch {
  document.documentElement.dataset.theme = "system"; // storage is switched off
}
