// What the page shows is in its address, so Back and reloading work.

/**
 * @typedef {object} State
 * @property {string} view Empty for the conversation, `frames` or `times`.
 * @property {string} search
 * @property {string} show
 * @property {string} by
 * @property {string} at The entry to start at.
 * @property {string} of The entry whose frames are shown.
 */

/** @returns {State} */
export function currentState() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { view: "", search: "", show: "", by: "", at: "", of: "", ...given };
}

/** @param {Partial<State>} changes */
export function address(changes) {
  const members = Object.entries({ ...currentState(), ...changes });
  return `#${new URLSearchParams(members.filter(([, value]) => value))}`;
}

/** Change the state without a new step for Back, and without drawing. @param {Partial<State>} changes */
export function amend(changes) {
  history.replaceState(null, "", address(changes));
}
