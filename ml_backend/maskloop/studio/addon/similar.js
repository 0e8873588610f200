/** F: find the objects that look like those on the image, and the slider that shows more or fewer of them. */

/** @import { Session } from "./session.js" */
/** @import { Slider } from "./slider.js" */

const [FEWEST, MOST] = [1, 0.05]; // the scores at the slider's ends

/**
 * What is known at one step of the history, so that undo also takes a deletion or an F back.
 * @typedef {object} Known
 * @property {Map<string, Result[]>} present by id, since a region can no longer be asked once it is deleted
 * @property {Result[]} deleted by the user, up to this step
 * @property {{found: Found[], threshold: number}} [offer] if F or the slider led to this step
 */

export class Similar {
  /** @type {WeakMap<object, Known>} */
  #steps = new WeakMap();
  /** @type {Known} */
  #known;
  /** Where the user last left the slider. @type {number | undefined} */
  #threshold;
  #isSearching = false;
  #isStopped = false;

  /** @param {Session} session @param {Slider} slider */
  constructor(session, slider) {
    this.slider = slider;
    this.session = session;
    this.editor = session.editor;
    this.storageKey = `maskloop:deleted:${this.editor.identity}`;
    this.#known = {
      present: new Map(),
      deleted: JSON.parse(sessionStorage.getItem(this.storageKey) ?? "[]"),
    };
    /** Whatever was submitted has been reviewed, and is no longer F's to replace. */
    this.reviewed = this.editor.isSubmitted ? this.editor.ids : [];
    this.watch();
  }

  /** Notice deletions, however they were made, and offer the slider until the next edit. */
  watch() {
    const { editor } = this;
    const known = this.#steps.get(editor.step) ?? this.#record();
    if (known.deleted.length !== this.#known.deleted.length) this.#keep(known.deleted);
    this.#known = known;
    const { offer } = known;
    this.slider.show(
      offer && {
        identity: offer,
        position: (FEWEST - offer.threshold) / (FEWEST - MOST),
        text: `${shownOf(offer.found, offer.threshold).length} found`,
        onMove: (position) => this.#preview(offer, thresholdAt(position)),
        onRelease: (position) => this.#slide(offer.found, thresholdAt(position)),
      },
    );
  }

  find() {
    if (this.#isSearching) return;
    [this.#isSearching, this.#isStopped] = [true, false];
    this.session.run(() => this.#search()).then(() => (this.#isSearching = false));
  }

  /** Keep what the tiles so far have given. */
  stop() {
    this.#isStopped = true;
  }

  /** @returns {Promise<void>} */
  async #search() {
    const { editor, backend, display } = this.session;
    this.watch();
    const { step } = editor;
    const { regions, locked } = editor.allRegions();
    const question = {
      name: "similar",
      points: [],
      new_id: Math.random().toString(36).slice(2, 10),
      regions,
      locked: [...locked, ...this.reviewed, ...editor.tendedIds],
      deleted: this.#known.deleted,
      item_index: editor.itemIndex,
    };
    /** @type {Outline[]} */
    const outlines = [];
    display.say("Finding the rest…");
    for (let tile = 0; editor.isOpen; tile++) {
      const answer = await backend.search(editor.task, { ...question, tile, is_last: this.#isStopped });
      if (!editor.isOpen) return;
      if (step !== editor.step) return this.#search(); // the user has changed a region by hand meanwhile
      if ("found" in answer) {
        const threshold = this.#threshold ?? answer.threshold;
        display.say(shownOf(answer.found, threshold).length ? "" : whyNone(answer.found.length));
        if (answer.found.length) await this.#show(answer.found, threshold, answer.replaced);
        return;
      }
      outlines.push(...answer.outlines);
      display.draw("answer", this.session.shapesOf(outlines));
      display.say(`Searched ${tile + 1} of ${answer.tile_count} tiles. Esc stops, and keeps these.`);
    }
  }

  /** Outline what would come and go, since the editor is too slow to follow a drag.
   * @param {NonNullable<Known["offer"]>} offer @param {number} threshold */
  #preview({ found, threshold: before }, threshold) {
    const changing = found.filter(({ score }) => score >= threshold !== score >= before);
    const shapes = this.session.shapesOf(changing.map(({ outline }) => outline));
    const going = shapes.map(({ points }) => ({ points, colour: "black" }));
    this.session.display.draw("answer", threshold < before ? shapes : going);
    return `${shownOf(found, threshold).length} found`;
  }

  /** @param {Found[]} found @param {number} threshold */
  #slide(found, threshold) {
    this.#threshold = threshold;
    this.session.run(async () => {
      if (this.#steps.get(this.editor.step)?.offer?.found === found) await this.#show(found, threshold, []);
    });
  }

  /** @param {Found[]} found @param {number} threshold @param {string[]} replaced */
  async #show(found, threshold, replaced) {
    const { editor } = this;
    this.watch();
    const present = new Set(editor.ids);
    const isPresent = (/** @type {Found} */ { results }) => results.some(({ id }) => present.has(id));
    const coming = shownOf(found, threshold).filter((each) => !isPresent(each));
    const going = found.filter((each) => each.score < threshold && isPresent(each));
    const put = coming.flatMap(({ results }) => results);
    editor.change(put, [...replaced, ...going.flatMap(({ results }) => results.map(({ id }) => id))]);
    this.#steps.set(editor.step, {
      present: editor.resultsById,
      deleted: this.#known.deleted,
      offer: { found, threshold },
    });
    this.watch();
  }

  /** Take note of a step that the user has made. */
  #record() {
    const { editor } = this;
    const present = editor.resultsById;
    const before = [this.#known.deleted, ...this.#known.present.values()].flat();
    const known = { present, deleted: before.filter(({ id }) => !present.has(id)) };
    this.#steps.set(editor.step, known);
    return /** @type {Known} */ (known);
  }

  /** Let deletions outlive a reload, as far as the browser has room for them. @param {Result[]} deleted */
  #keep(deleted) {
    try {
      sessionStorage.setItem(this.storageKey, JSON.stringify(deleted));
    } catch {
      sessionStorage.removeItem(this.storageKey);
    }
  }
}

/** @param {Found[]} found @param {number} threshold */
function shownOf(found, threshold) {
  return found.filter(({ score }) => score >= threshold);
}

/** @param {number} fainter how many candidates the slider has to offer */
function whyNone(fainter) {
  return fainter
    ? `Nothing is alike enough to add. Move the slider to More for up to ${fainter} fainter ${fainter > 1 ? "ones" : "one"}, or click a few more and press F.`
    : "Nothing else looks like these. Click a few more, and press F.";
}

/** @param {number} position */
function thresholdAt(position) {
  return FEWEST - position * (FEWEST - MOST);
}
