// Lets any module have the page drawn again, without knowing how that is done.

let draw = () => {};

export function onChange(listener) {
  draw = listener;
}

export function redraw() {
  draw();
}
