// Run inside a report. It returns a sentence for each thing that a reader could not read.
() => {
  const SMALLEST_TEXT = 9; // pixels
  const LEAST_CONTRAST = 4.5; // what the Web Content Accessibility Guidelines ask of text
  const faults = [];
  const isPrinted = matchMedia("print").matches;
  const box = (element) => element.getBoundingClientRect();
  const shown = (selector, parent = document) =>
    [...parent.querySelectorAll(selector)].filter((element) => box(element).width > 0);
  const isWithin = (inner, outer) =>
    inner.left >= outer.left - 1 && inner.right <= outer.right + 1 &&
    inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  const overlap = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 3 && b.top < a.bottom - 3;

  function luminance(colour) {
    const [red, green, blue] = colour.match(/[\d.]+/g).map((level) => (level / 255) ** 2.2);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  const paper = luminance(getComputedStyle(document.body).backgroundColor);
  function checkText(element, pixels, colour) {
    const levels = [luminance(colour) + 0.05, paper + 0.05];
    const contrast = Math.max(...levels) / Math.min(...levels);
    if (pixels < SMALLEST_TEXT) faults.push(`${element.textContent} has only ${pixels} px`);
    if (contrast < LEAST_CONTRAST) faults.push(`${element.textContent} is too faint`);
  }

  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  if (paper < 0.5 === isPrinted) faults.push("a screen should be dark here, and paper white");

  for (const picture of shown(".panel svg")) {
    const texts = shown("text", picture);
    texts.forEach((text, position) => {
      const style = getComputedStyle(text);
      const { a, b } = text.getScreenCTM();
      checkText(text, parseFloat(style.fontSize) * Math.hypot(a, b), style.fill);
      if (!isWithin(box(text), box(picture))) faults.push(`${text.textContent} is cut`);
      if (texts.slice(0, position).some((other) => overlap(box(other), box(text)))) {
        faults.push(`${text.textContent} overprints another label`);
      }
    });
  }

  const labels = ".legend span, .panel-title, .x-label, .y-label, .bar-name, .bar-value";
  for (const label of shown(labels)) {
    const style = getComputedStyle(label);
    checkText(label, parseFloat(style.fontSize), style.color);
    const fits = isWithin(box(label), box(label.closest(".panel, figure")));
    if (!fits || label.scrollWidth > label.clientWidth + 1) faults.push(`${label.textContent} is cut`);
  }

  for (const region of document.querySelectorAll(".scroll")) {
    const figure = region.closest("figure");
    if (isPrinted) {
      const printed = shown("thead th", figure).filter((cell) => isWithin(box(cell), box(figure)));
      const headings = printed.map((cell) => cell.textContent);
      for (const cell of region.querySelectorAll("thead th")) {
        if (!headings.includes(cell.textContent)) faults.push(`the column ${cell.textContent} is cut`);
      }
      continue;
    }
    region.focus();
    if (document.activeElement !== region) faults.push("a table cannot be reached by keyboard");
    region.scrollLeft = region.scrollWidth;
    const name = region.querySelector("th");
    if (name && !isWithin(box(name), box(region))) faults.push(`${name.textContent} scrolls away`);
  }
  return faults;
}
