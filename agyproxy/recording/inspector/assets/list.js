// A list of any length, of which only the rows around the view exist.

const BATCH = 40;
const MOST_ROWS = 5 * BATCH;

export class LongList {
  /** @type {number[]} */
  #keys = [];
  #start = 0;
  #box;
  /** @type {(key: number) => HTMLElement} */
  #draw = () => document.createElement("div");

  /** @param {HTMLElement} box */
  constructor(box) {
    this.#box = box;
    box.addEventListener("scroll", () => this.#fill());
    new ResizeObserver(() => this.#fill()).observe(box);
  }

  /** @param {number[]} keys In rising order. @param {(key: number) => HTMLElement} draw */
  show(keys, draw) {
    [this.#keys, this.#draw, this.#start] = [keys, draw, 0];
    this.#box.replaceChildren();
  }

  /** Bring a row to the top, or the next one that the list has. @param {number} key */
  goTo(key) {
    const found = this.#keys.findIndex((each) => each >= key);
    const index = found < 0 ? this.#keys.length - 1 : found;
    if (index < 0) return undefined;
    this.#start = Math.max(0, index - BATCH);
    const rows = this.#rows(this.#start, index + BATCH);
    const row = rows[index - this.#start];
    this.#box.replaceChildren(...rows);
    this.#box.scrollTop = index && row ? row.offsetTop : 0;
    return row;
  }

  goToEnd() {
    this.goTo(Infinity);
    this.#box.scrollTop = this.#box.scrollHeight;
  }

  /** The key of the first row in view. */
  top() {
    const edge = this.#box.getBoundingClientRect().top + 2;
    const rows = [...this.#box.children];
    const index = rows.findIndex((row) => row.getBoundingClientRect().bottom > edge);
    return this.#keys[this.#start + Math.max(index, 0)] ?? 0;
  }

  /** @param {number} start @param {number} end */
  #rows(start, end) {
    return this.#keys.slice(start, end).map((key) => this.#draw(key));
  }

  #fill() {
    const box = this.#box;
    const margin = 2 * box.clientHeight;
    const end = this.#start + box.childElementCount;
    const below = box.scrollHeight - box.scrollTop - box.clientHeight;
    if (below < margin && end < this.#keys.length) {
      this.#keepingInPlace(box.lastElementChild, () => {
        box.append(...this.#rows(end, end + BATCH));
        for (; box.childElementCount > MOST_ROWS; this.#start++) box.firstElementChild?.remove();
      });
    } else if (box.scrollTop < margin && this.#start > 0) {
      this.#keepingInPlace(box.firstElementChild, () => {
        const start = Math.max(0, this.#start - BATCH);
        box.prepend(...this.#rows(start, this.#start));
        this.#start = start;
        while (box.childElementCount > MOST_ROWS) box.lastElementChild?.remove();
      });
    }
  }

  /** @param {Element | null} row @param {() => void} change */
  #keepingInPlace(row, change) {
    const top = () => row?.getBoundingClientRect().top ?? 0;
    const before = top();
    change();
    const moved = top() - before;
    if (moved) this.#box.scrollTop += moved;
  }
}
