// Keeps unsaved input when a form is re-rendered for a new model version.

/** The values that the user has entered in the named controls of a container. */
export class FormDraft {
  #container;
  #valuesByName = new Map();

  /** @param {Element} container Its controls may be replaced at any time. */
  constructor(container) {
    this.#container = container;
    container.addEventListener("input", ({ target }) => {
      if (target.name) this.#valuesByName.set(target.name, target.value);
    });
  }

  /** Return whether the user has edited the control `name`. */
  has(name) {
    return this.#valuesByName.has(name);
  }

  /** Write the entered values into the current controls. A value that a select no longer offers is skipped. */
  restore() {
    for (const control of this.#container.querySelectorAll("[name]")) {
      if (!this.has(control.name)) continue;
      const value = this.#valuesByName.get(control.name);
      const isOffered = !control.options || [...control.options].some((option) => option.value === value);
      if (isOffered) control.value = value;
    }
  }

  /** Discard the entered values. */
  clear() {
    this.#valuesByName.clear();
  }
}
