// Element builders. Strings always become text nodes, so user data is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function setAttribute(element, name, value) {
  if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
  else if (name === "style") Object.assign(element.style, value);
  else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
}

function populateElement(element, classNames, content) {
  const hasAttributes = content[0]?.constructor === Object;
  const attributes = hasAttributes ? content[0] : {};
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.classList.add(...classNames);
  return setChildren(element, hasAttributes ? content.slice(1) : content);
}

/**
 * Create an HTML element. The short name is the convention for hyperscript builders.
 * @param {string} selector A tag name and optional class names, such as "p.hint".
 * @param {...*} content An optional object of attributes, then children as for `setChildren`. A function-valued
 *   attribute such as `onclick` is added as an event listener.
 * @returns {HTMLElement}
 */
export function html(selector, ...content) {
  const [tagName, ...classNames] = selector.split(".");
  return populateElement(document.createElement(tagName), classNames, content);
}

/** Create an SVG element. The parameters are those of `html`. */
export function svg(selector, ...content) {
  const [tagName, ...classNames] = selector.split(".");
  return populateElement(document.createElementNS(SVG_NAMESPACE, tagName), classNames, content);
}

/** Replace the children of `element` and return it. Arrays are flattened; false, null and undefined are skipped. */
export function setChildren(element, ...children) {
  const nodes = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...nodes);
  return element;
}

/** Return the selector of a control that identifies it among re-rendered siblings, or null. */
function getControlSelector(element) {
  const attribute = ["aria-label", "name"].find((name) => element.hasAttribute(name));
  return attribute ? `${element.localName}[${attribute}="${CSS.escape(element.getAttribute(attribute))}"]` : null;
}

/** Like `setChildren`, but keep the keyboard focus and the scroll offsets of `.scroll` elements. */
export function updateChildren(element, ...children) {
  const focusSelector = element.contains(document.activeElement) && getControlSelector(document.activeElement);
  const scrollOffsets = [...element.querySelectorAll(".scroll")].map((area) => [area.scrollLeft, area.scrollTop]);
  setChildren(element, children);
  element.querySelectorAll(".scroll").forEach((area, index) => {
    if (scrollOffsets[index]?.some(Boolean)) area.scrollTo(...scrollOffsets[index]);
  });
  if (focusSelector) element.querySelector(focusSelector)?.focus({ preventScroll: true });
}
