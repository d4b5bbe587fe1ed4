export const byId = (id) => document.getElementById(id);

/** Strings among the `children` become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** An item's name, isolated so that right-to-left text cannot move what stands beside it. */
export const itemName = (name) => element("bdi", {}, name);

/** Hides the element if the text is empty. A screen reader repeats any text that is set again. */
export function setText(id, text) {
  const target = byId(id);
  if (target.textContent !== (text ?? "")) target.textContent = text ?? "";
  target.hidden = !text;
}
