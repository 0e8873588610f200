/** maskloop's add-on for Label Studio's editor: which input is which gesture. The backend decides the rest. */

import { Backend } from "./backend.js";
import { Display } from "./display.js";
import { beforeSubmit, currentStore, Editor, editorPane, isKnownRelease, release } from "./editor.js";
import { followPrelabels } from "./prelabels.js";
import { Session } from "./session.js";
import { Similar } from "./similar.js";
import { Slider } from "./slider.js";

const DRAG_PX = 5; // a click may slip this far
const WATCH_MS = 100;
const RETRY_MS = 3000;
const TEXT_FIELDS =
  "input:not([type=checkbox], [type=radio], [type=range]), textarea, select, [contenteditable]";
const CTRL = navigator.userAgent.includes("Mac") ? "Cmd" : "Ctrl";

/** The gestures of a click and of a drag, by the key that is held. Shift+drag stays Label Studio's pan.
 * @type {Record<string, {click: string, drag?: string}>} */
const POINTER = {
  none: { click: "click", drag: "box" },
  shift: { click: "add" },
  alt: { click: "remove" },
  ctrl: { click: "split", drag: "cut" },
};

/** What keys do, given the pointer's place on the image. One that returns false is left to Label Studio.
 * @type {Record<string, (session: Session, point?: Point) => unknown>} */
const KEYS = {
  tab: (session, point) =>
    Boolean(point || document.activeElement === document.body) &&
    session.hasReadings &&
    session.nextReading(),
  delete: (session, point) => session.deleteKey(point),
  backspace: (session, point) => session.deleteKey(point),
  "ctrl+z": (session) => session.travel("undo"),
  "ctrl+shift+z": (session) => session.travel("redo"),
};

const LEGEND = [
  ["Click or drag", "new object"],
  ["Shift+click", "add or merge"],
  ["Alt+click", "remove part"],
  [`${CTRL}+click or drag`, "split"],
  ["F", "find the rest"],
  ["Tab", "other outline"],
  ["Delete or digit", "over a region"],
  [`${CTRL}+Z`, "undo"],
];
const LEGEND_WITH_AREA = [...LEGEND, ["A", "area"]];
const HAND_TOOL_LEGEND = [["Esc", "back from this tool to clicking objects"]];
const UNKNOWN_RELEASE_LEGEND = [
  ["maskloop's add-on is off:", `it does not know Label Studio ${release}.`],
  ["Instead", "switch on Auto-Annotation, choose a class, press K, click, and accept each mask."],
];

/** @param {MouseEvent | KeyboardEvent} event */
function pointerGestures({ ctrlKey, metaKey, altKey, shiftKey }) {
  const held = altKey ? "alt" : ctrlKey || metaKey ? "ctrl" : shiftKey ? "shift" : "none";
  return /** @type {{click: string, drag?: string}} */ (POINTER[held]);
}

/** Digits go by their place on the keyboard, as Label Studio's do. @param {KeyboardEvent} event */
function keyName({ ctrlKey, metaKey, altKey, shiftKey, code, key }) {
  const held = [(ctrlKey || metaKey) && "ctrl", altKey && "alt", shiftKey && "shift"].filter(Boolean);
  return [...held, code.match(/^Digit(\d)$/)?.[1] ?? key.toLowerCase()].join("+");
}

class AddOn {
  display = new Display();
  slider = new Slider();
  /** @type {{store: Store, backend?: Backend, setup?: Setup, isSettled?: boolean} | undefined} */
  link;
  /** @type {Session | undefined} */
  session;
  /** @type {Similar | undefined} */
  similar;
  /** The next drag marks a labelled area. */
  isMarking = false;
  /** The last mouse event over the image. @type {MouseEvent | undefined} */
  pointer;
  /** @type {{event: MouseEvent, point: Point, isDrag: boolean} | undefined} */
  press;

  constructor() {
    setInterval(() => this.watch(), WATCH_MS);
    // Capturing on the window comes before all of the editor's own listeners.
    addEventListener("mousedown", (event) => this.onMouseDown(event), true);
    addEventListener("mousemove", (event) => this.onMouseMove(event), true);
    addEventListener("mouseup", (event) => this.onMouseUp(event), true);
    addEventListener("keydown", (event) => this.onKeyDown(event), true);
    addEventListener("keyup", (event) => this.onModifier(event), true);
    addEventListener("wheel", () => this.session?.hover(), { capture: true, passive: true });
    addEventListener("contextmenu", (event) => this.press && event.preventDefault(), true);
    addEventListener("beforeunload", (event) => this.onLeaving(event));
  }

  /** Keep up with the editor, which is replaced from task to task. Returns the session if it has the pointer. */
  watch() {
    const store = currentStore();
    if (store && store !== this.link?.store && isKnownRelease) this.connect(store);
    const { backend, setup } = this.link?.store === store ? (this.link ?? {}) : {};
    if (this.session && !this.session.editor.isOpen) {
      this.session = this.similar = this.press = undefined;
      this.isMarking = false;
      this.display.say();
    }
    if (!this.session && store && backend && setup) {
      const editor = Editor.open(store, setup);
      if (editor) this.begin(new Session(editor, backend, this.display));
    }

    const { session } = this;
    const stage = session?.editor.usesHandTool ? undefined : session?.editor.stage;
    session?.keepClass();
    if (this.similar) this.similar.watch();
    else this.slider.show();
    this.display.setActive(Boolean(session));
    this.display.cover(stage, stage && session?.editor.matrix);
    const keys = session?.editor.hasAreaTool ? LEGEND_WITH_AREA : LEGEND;
    const legend = session?.editor.usesHandTool ? HAND_TOOL_LEGEND : keys;
    this.display.showLegend(
      session || !isKnownRelease ? editorPane() : null,
      isKnownRelease ? legend : UNKNOWN_RELEASE_LEGEND,
    );
    return stage && session;
  }

  /** @param {Session} session */
  begin(session) {
    this.session = session;
    const startSimilar = () => {
      this.similar = new Similar(session, this.slider);
    };
    startSimilar();
    followPrelabels(session, startSimilar, () => Boolean(this.press));
  }

  /** Find out whether the project uses maskloop, and if not, leave it alone. @param {Store} store */
  async connect(store) {
    /** @type {NonNullable<AddOn["link"]>} */
    const link = { store };
    this.link = link;
    try {
      link.backend = await Backend.find();
      link.setup = await link.backend?.setup(store.task?.id ?? 0);
      beforeSubmit(store, async () => (await this.session?.settle()) ?? true);
      this.watch();
    } catch (error) {
      if (link.backend && !link.backend.isTitledOurs) return;
      this.display.say(`Clicks are off. ${error instanceof Error ? error.message : error}`, true);
      setTimeout(() => (currentStore() === store ? this.connect(store) : this.display.say()), RETRY_MS);
    } finally {
      link.isSettled = true;
    }
  }

  /** The place of an event on the image, if it is on it. @param {MouseEvent} [event] */
  pointOf(event) {
    const editor = this.session?.editor;
    if (!(event?.target instanceof Node && editor?.stage?.contains(event.target))) return undefined;
    const point = editor.pointOf(event);
    return point.every((percent) => percent >= 0 && percent < 100) ? point : undefined;
  }

  /** @param {MouseEvent} event */
  onMouseDown(event) {
    const session = this.watch();
    // Or a click in the first moments would begin a polygon by hand.
    if (this.link && !this.link.isSettled && event.target instanceof HTMLCanvasElement)
      event.stopPropagation();
    const isOnStage = event.target instanceof Node && session?.editor.stage?.contains(event.target);
    if (!session || !isOnStage || event.button) return;
    const isPlain = pointerGestures(event) === POINTER.none;
    if (isPlain && session.editor.handleAt(event)?.isVertex) return session.editor.allowVertexDrag();
    event.stopPropagation();
    this.press = { event, point: session.editor.pointOf(event), isDrag: false };
  }

  /** @param {MouseEvent} event */
  onMouseMove(event) {
    const { press, session } = this;
    this.pointer = event;
    if (!press || !session) return this.preview(event);
    press.isDrag ||=
      Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > DRAG_PX;
    if (!press.isDrag) return;
    session.hover();
    const [[x0, y0], [x1, y1]] = [press.point, session.editor.pointOf(event)];
    /** @type {Record<string, Point[]>} */
    const traces = { box: [press.point, [x1, y0], [x1, y1], [x0, y1]], cut: [press.point, [x1, y1]] };
    const points = traces[pointerGestures(press.event).drag ?? ""];
    this.display.draw("drag", points && [{ points }]);
  }

  /** @param {MouseEvent} event */
  onMouseUp(event) {
    const { press, session } = this;
    if (!press || !session || event.button) return;
    event.stopPropagation();
    this.press = undefined;
    this.display.draw("drag");
    const { editor } = session;
    const { click, drag } = pointerGestures(press.event);
    const edge = click === "click" && editor.handleAt(event);
    if (this.isMarking) {
      const corners = [press.point, editor.pointOf(event)];
      if (press.isDrag) session.run(async () => editor.markArea(corners));
      this.setMarking(!press.isDrag);
    } else if (press.isDrag) {
      if (drag) session.perform({ name: drag, points: [press.point, editor.pointOf(event)] });
    } else if (edge) {
      edge.node.fire("click", { evt: event }); // which inserts a vertex
    } else if (this.pointOf(press.event)) {
      const onStage = (/** @type {Point} */ [x, y]) => editor.matrix.transformPoint({ x, y });
      const isHere = (/** @type {Point} */ point) => {
        const [a, b] = [onStage(point), onStage(press.point)];
        return Math.hypot(a.x - b.x, a.y - b.y) < DRAG_PX / 2;
      };
      session.perform({ name: click, points: [press.point] }, isHere);
    }
  }

  /** @param {KeyboardEvent} event */
  onKeyDown(event) {
    const isTyping = event.target instanceof Element && event.target.matches(TEXT_FIELDS);
    if (isTyping || !event.key) return;
    const name = keyName(event);
    if (name === "escape") return this.escape();
    const session = this.watch();
    if (!session) return;
    this.onModifier(event);
    const point = this.pointOf(this.pointer);
    const label = session.editor.labels.find(({ hotkey }) => hotkey === name)?.value;
    // With the pointer elsewhere, a class key is Label Studio's way to relabel the selected regions.
    if (label && (point || !session.editor.selection.length)) session.classKey(label, point);
    else if (name === "f") this.similar?.find();
    else if (name === "a" && session.editor.hasAreaTool) this.setMarking(true);
    else if (!Object.hasOwn(KEYS, name) || KEYS[name]?.(session, point) === false) return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** @param {KeyboardEvent} event */
  onModifier(event) {
    if (!["Shift", "Alt", "Control", "Meta"].includes(event.key) || !this.pointOf(this.pointer)) return;
    if (event.key === "Alt") event.preventDefault(); // or the browser's menu takes the focus
    this.preview(event);
  }

  /** @param {MouseEvent | KeyboardEvent} event tells which keys are held */
  preview(event) {
    const { pointer } = this;
    const session = this.watch();
    const point = pointer && !pointer.buttons && !session?.editor.handleAt(pointer) && this.pointOf(pointer);
    session?.hover(
      point && !this.isMarking ? { name: pointerGestures(event).click, points: [point] } : undefined,
    );
  }

  /** Have the browser ask first, while there is work that no draft holds. @param {BeforeUnloadEvent} event */
  onLeaving(event) {
    const { session } = this;
    if (session?.editor.isOpen && (session.editor.flushDraft() || session.isBusy)) event.preventDefault();
  }

  /** @param {boolean} isMarking */
  setMarking(isMarking) {
    this.isMarking = isMarking;
    this.display.say(isMarking ? "Drag over the part in which every object is labelled. Esc cancels." : "");
  }

  escape() {
    this.similar?.stop();
    if (this.isMarking) this.setMarking(false);
    this.press = undefined;
    this.display.draw("drag");
    this.session?.editor.leaveHandTool();
  }
}

if (!window.maskloop) {
  const addOn = new AddOn();
  // For scripts that drive the page.
  window.maskloop = {
    get isReady() {
      return Boolean(addOn.watch());
    },
    get isBusy() {
      return Boolean(addOn.session?.isBusy);
    },
  };
}
