/** Carrying out gestures on one annotation: strictly in order, each as one step of its history. */

/** @import { Backend } from "./backend.js" */
/** @import { Display } from "./display.js" */
/** @import { Editor } from "./editor.js" */

const SLOW_MS = 400;
const CLASS_KEY = "maskloop:class";

/** @typedef {{question: Question, answer: Answer}} Exchange */
/** @typedef {{step: object, question: Question, answer: Promise<Answer>}} Preview */

/** Resolves once the browser has painted, or soon in a tab that is not in view. */
function painted() {
  return new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, document.hidden ? 0 : 1000); // a tab can go out of view at any time
  });
}

export class Session {
  /** The exchange that led to each step of the history, so that undo also takes "the last click" back.
   * @type {WeakMap<object, Exchange>} */
  #exchanges = new WeakMap();
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  /** @type {Point[][]} */
  #pending = [];
  #failures = 0;
  #pendingClassKeys = 0;
  #hadSelection = false;
  #isSubmitWaiting = false;
  /** @type {Gesture | undefined} */
  #hovered;
  /** @type {Preview | undefined} */
  #shownPreview;
  /** @type {Preview | undefined} */
  #comingPreview;

  /** @param {Editor} editor @param {Backend} backend @param {Display} display */
  constructor(editor, backend, display) {
    this.editor = editor;
    this.backend = backend;
    this.display = display;
    const remembered = editor.labels.find(({ value }) => value === localStorage.getItem(CLASS_KEY));
    this.currentClass = remembered?.value ?? editor.litClasses[0] ?? editor.labels[0]?.value ?? undefined;
    editor.light(this.currentClass);
    for (const layer of /** @type {const} */ (["preview", "answer", "waiting", "failed"]))
      display.draw(layer);
    display.say();
  }

  get isBusy() {
    return this.#pending.length > 0;
  }

  get hasReadings() {
    return this.isBusy || Boolean(this.#exchanges.get(this.editor.step)?.answer.has_readings);
  }

  /** Follow the user's choice in the class list, which the editor clears or overwrites at every turn. */
  keepClass() {
    const { editor } = this;
    const hasSelection = editor.selection.length > 0;
    const chosen = editor.litClasses.find((name) => name !== this.currentClass);
    if (!hasSelection && (chosen || !editor.litClasses.length)) {
      this.#chooseClass(this.#hadSelection ? this.currentClass : (chosen ?? this.currentClass));
    }
    this.#hadSelection = hasSelection;
  }

  /** Preview a gesture, or none. One question is out at a time, and the latest wins. @param {Gesture} [gesture] */
  async hover(gesture) {
    this.#hovered = gesture;
    if (!gesture) this.#showPreview();
    if (!gesture || this.#comingPreview || this.isBusy) return;
    const [step, question] = [this.editor.step, this.#question(gesture)];
    const preview = { step, question, answer: this.backend.ask(this.editor.task, question) };
    this.#comingPreview = preview;
    const answer = await preview.answer.catch(() => undefined); // a click will report the failure
    this.#comingPreview = undefined;
    if (!this.editor.isOpen) return;
    const isCurrent = this.#hovered?.name === gesture.name && step === this.editor.step && !this.isBusy;
    if (answer && isCurrent) this.#showPreview(preview, answer);
    else this.#showPreview();
    if (this.#hovered !== gesture) this.hover(this.#hovered);
  }

  /**
   * A click takes the answer to its preview, if there is one, and so gives just what was shown.
   * @param {Gesture} gesture @param {(point: Point) => boolean} [isHere] whether a preview's point will do
   */
  perform(gesture, isHere) {
    const { editor } = this;
    const label = this.#pendingClassKeys ? undefined : this.currentClass;
    const previews = [this.#shownPreview, this.#comingPreview];
    this.#enqueue(gesture.points, async () => {
      const preview = previews.find(
        (each) =>
          each?.step === editor.step &&
          each.question.name === gesture.name &&
          each.question.label === label &&
          each.question.selected === editor.selection[0] &&
          each.question.item_index === editor.itemIndex &&
          each.question.points.every((point) => isHere?.(point)),
      );
      const answer = await preview?.answer;
      if (answer && preview?.step === editor.step) await this.#apply({ question: preview.question, answer });
      else await this.#apply(await this.#ask({ label, ...gesture }));
    });
  }

  /** Give a class to the region under a point or, if there is none, to the objects to come.
   * @param {string} label @param {Point} [point] */
  classKey(label, point) {
    this.#pendingClassKeys++;
    const job = this.#enqueue([], async () => {
      const exchange = await this.#askOverRegion("relabel", point, label);
      if (exchange) return this.#apply(exchange);
      this.editor.select();
      this.#chooseClass(label);
    });
    job.then(() => this.#pendingClassKeys--);
  }

  /** Delete the region under a point or, if there is none, the selected ones. @param {Point} [point] */
  deleteKey(point) {
    this.#enqueue([], async () => {
      const exchange = await this.#askOverRegion("delete", point);
      if (exchange) await this.#apply(exchange);
      else this.editor.change([], this.editor.selection);
    });
  }

  /** Ask the last click again, of the regions as they were before it, for SAM2's next reading. */
  nextReading() {
    this.#enqueue([], async () => {
      const step = this.editor.step;
      const last = this.#exchanges.get(step);
      if (!last?.answer.has_readings) return;
      const question = { ...last.question, reading: (last.question.reading ?? 0) + 1 };
      const answer = await this.backend.ask(this.editor.task, question);
      if (JSON.stringify(answer.put) === JSON.stringify(last.answer.put))
        this.display.say("There is no other outline.");
      else if (step === this.editor.step) await this.#apply({ question, answer }, last.answer);
    });
  }

  /** @param {"undo" | "redo"} direction */
  travel(direction) {
    this.#enqueue([], async () => {
      this.editor.annotation[direction]();
      await painted(); // the editor ignores changes to its history until its next task
    });
  }

  /** Do some work in its turn among the gestures. @param {() => Promise<void>} job */
  run(job) {
    return this.#enqueue([], job);
  }

  /** @param {Outline[]} outlines */
  shapesOf(outlines) {
    return this.#shapes({ outlines, select: false });
  }

  /** Wait for every answer, and say whether the annotation is fit to be submitted. */
  async settle() {
    if (this.#isSubmitWaiting) return false;
    this.#isSubmitWaiting = true;
    const failures = this.#failures;
    while (this.isBusy) await this.#queue;
    this.#isSubmitWaiting = false;
    if (!this.editor.isOpen) return false;
    if (this.#failures > failures) this.editor.resumeDrafts();
    else this.editor.change([], this.editor.leftoverPrompts);
    return this.#failures === failures;
  }

  /** @param {string | undefined} label */
  #chooseClass(label) {
    this.currentClass = label;
    this.editor.light(label);
    if (label) localStorage.setItem(CLASS_KEY, label);
  }

  /** @param {Point[]} points where to show that the job waits or has failed @param {() => Promise<void>} job */
  #enqueue(points, job) {
    const { display } = this;
    const dots = (/** @type {Point[]} */ all) => all.map((point) => ({ points: [point] }));
    if (!this.isBusy) {
      display.draw("failed");
      display.say();
    }
    this.#pending.push(points);
    display.draw("waiting", dots(this.#pending.flat()));
    this.#queue = this.#queue.then(async () => {
      const slow = setTimeout(() => display.showWaiting(true), SLOW_MS);
      try {
        if (this.editor.isOpen) await job();
      } catch (error) {
        if (!this.editor.isOpen) return;
        this.#failures++;
        const outcome = this.#isSubmitWaiting ? "Not done, so not submitted." : "Not done.";
        display.say(`${outcome} ${error instanceof Error ? error.message : error}`, true);
        display.draw("failed", dots(points));
      } finally {
        clearTimeout(slow);
        this.#pending.shift();
        display.showWaiting(false);
        display.draw("waiting", dots(this.#pending.flat()));
        this.#showPreview();
        if (!this.isBusy) painted().then(() => display.draw("answer"));
      }
    });
    return this.#queue;
  }

  /** @param {Gesture} gesture @returns {Question} */
  #question(gesture) {
    const { editor } = this;
    const [selected] = editor.selection;
    const last = this.#exchanges.get(editor.step)?.answer;
    const latest = last?.focus ?? undefined;
    return {
      ...gesture,
      ...editor.regionsAround(gesture.points, [selected, latest]),
      label: gesture.label ?? this.currentClass,
      new_id: `sam-${Math.random().toString(36).slice(2, 12)}`,
      item_index: editor.itemIndex,
      selected,
      latest,
      memo: last?.memo,
    };
  }

  /** Ask again if the user changed a region by hand meanwhile. @param {Gesture} gesture @returns {Promise<Exchange>} */
  async #ask(gesture) {
    const [step, question] = [this.editor.step, this.#question(gesture)];
    const answer = await this.backend.ask(this.editor.task, question);
    return this.editor.isOpen && step !== this.editor.step ? this.#ask(gesture) : { question, answer };
  }

  /** Resolves to nothing if no region lies under the point. @param {string} name @param {Point} [point] @param {string} [label] */
  async #askOverRegion(name, point, label) {
    if (!point || !this.editor.mayHit(point)) return undefined;
    const exchange = await this.#ask({ name, points: [point], label });
    return exchange.answer.focus ? exchange : undefined;
  }

  /** @param {Exchange} exchange @param {Answer} [replaced] an earlier answer to the same question, to take back */
  async #apply({ question, answer }, replaced) {
    const { editor, display } = this;
    if (!editor.isOpen) return;
    if (answer.note) display.say(answer.note);
    if (answer.select) return editor.select(answer.focus === question.selected ? null : answer.focus);
    const touched = (/** @type {Answer} */ { put, remove }) => [...put.map(({ id }) => id), ...remove];
    if (!touched(answer).length) return editor.select();
    const stale = replaced ? touched(replaced).filter((id) => !touched(answer).includes(id)) : [];
    const restored = question.regions.filter(({ id }) => stale.includes(id));
    const dropped = stale.filter((id) => !restored.some((result) => result.id === id));

    // The editor redraws every region when one changes, so the outline goes on screen first.
    this.#showPreview();
    display.draw("answer", this.#shapes(answer));
    await painted();
    if (!editor.isOpen) return;
    editor.change([...restored, ...answer.put], [...dropped, ...answer.remove], answer.focus);
    this.#exchanges.set(editor.step, { question, answer });
    this.keepClass();
  }

  /** @param {Preview} [preview] @param {Answer} [answer] */
  #showPreview(preview, answer) {
    this.#shownPreview = preview;
    this.display.draw("preview", answer && this.#shapes(answer));
  }

  /** A region that would only be selected is outlined, and not filled.
   * @param {Pick<Answer, "outlines" | "select">} answer */
  #shapes({ outlines, select }) {
    const colourOf = (/** @type {string} */ name) =>
      this.editor.labels.find(({ value }) => value === name)?.background;
    return outlines.map(({ label, points }) => ({
      points,
      colour: select ? undefined : (colourOf(label) ?? "grey"),
    }));
  }
}
