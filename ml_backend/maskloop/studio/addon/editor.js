/** The open annotation. No other module touches the insides of Label Studio's editor. */

const KNOWN_RELEASE = /^1\.23\./;
const NEIGHBOURS = 12;
const AREA_TOOL = "labelled_area";
const OUTLINE_KEYS = ["points", "imageDataURL", "rle"];

export const release = window.APP_SETTINGS?.version?.release ?? "of unknown version";
export const isKnownRelease = KNOWN_RELEASE.test(release);

/** The editor's store, while an editor is on the page. */
export function currentStore() {
  return window.Htx?.task && document.querySelector(".lsf-editor") ? window.Htx : undefined;
}

/** Where the legend goes. */
export function editorPane() {
  return document.querySelector(".lsf-editor .lsf-main-content");
}

/** Let `check` delay or refuse each Submit and Update. @param {Store} store @param {() => Promise<boolean>} check */
export function beforeSubmit(store, check) {
  store.events.on("beforeSaveAnnotation", check);
}

/** @param {Box | null | undefined} box unknown while a bitmask loads @param {Point[]} points */
function distance(box, points) {
  if (!box) return 0;
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const dx = Math.max(box.left - Math.max(...xs), Math.min(...xs) - box.right, 0);
  const dy = Math.max(box.top - Math.max(...ys), Math.min(...ys) - box.bottom, 0);
  return Math.hypot(dx, dy);
}

/** By a region's snapshot, which stays the same object until the region changes.
 * @type {WeakMap<object, Result[]>} */
const resultsBySnapshot = new WeakMap();

/** @param {Region} region */
function rememberedResults(region) {
  const results = resultsBySnapshot.get(region.toJSON()) ?? compactResults(region);
  resultsBySnapshot.set(region.toJSON(), results);
  return results;
}

/** The editor repeats the outline in each of a region's results, but reads it only from the first.
 * @param {Region} region @returns {Result[]} */
function compactResults(region) {
  const results = region.results.flatMap((result) => result.serialize() ?? []);
  const bare = (/** @type {unknown} */ value) =>
    Object.fromEntries(Object.entries(value ?? {}).filter(([key]) => !OUTLINE_KEYS.includes(key)));
  return results.map((result, index) => (index ? { ...result, value: bare(result.value) } : result));
}

/** @param {Region[]} regions */
function serialized(regions) {
  return {
    regions: regions.flatMap(compactResults),
    locked: regions.filter((region) => region.isReadOnly()).map((region) => region.cleanId),
  };
}

export class Editor {
  #hasStartedOver = false;

  /** @param {Store} store @param {Annotation} annotation @param {Setup} setup */
  constructor(store, annotation, setup) {
    this.store = store;
    this.annotation = annotation;
    this.setup = setup;
    this.task = store.task?.id ?? 0;
    /** On SQLite, a new task can get the id of a deleted one. A signed URL's query differs at each load. */
    this.identity = `${this.task} ${store.task?.data.replace(/\?(?!d=)[^"]*/g, "")}`;
    this.image = /** @type {ImageTag} */ (annotation.names.get(setup.image));
    const list = /** @type {{tiedChildren: LabelTag[]} | undefined} */ (
      annotation.names.get(setup.labels ?? "")
    );
    this.labels = (list?.tiedChildren ?? []).filter((label) => label.value);
    this.leaveHandTool();
  }

  /** @param {Store} store @param {Setup} setup */
  static open(store, setup) {
    const annotation = store.annotationStore?.selected;
    if (!annotation || annotation.isReadOnly() || store.annotationStore?.viewingAll) return undefined;
    return annotation.names.has(setup.image) ? new Editor(store, annotation, setup) : undefined;
  }

  get isOpen() {
    const annotations = currentStore()?.annotationStore;
    return annotations?.selected === this.annotation && !annotations.viewingAll;
  }

  /** The element that shows the image, once it does. */
  get stage() {
    const content = this.isOpen && this.image.imageIsLoaded ? this.image.stageRef?.content : undefined;
    return content?.isConnected ? content : undefined;
  }

  /** From percent to pixels of the stage, through zoom, pan and rotation. */
  get matrix() {
    const { stageRef, stageWidth, stageHeight } = this.image;
    const view = new DOMMatrix(stageRef?.getAbsoluteTransform().getMatrix());
    return view.scale(stageWidth / 100, stageHeight / 100);
  }

  /** @param {MouseEvent} event @returns {Point} */
  pointOf(event) {
    const { x, y } = this.matrix.inverse().transformPoint(this.#onStage(event));
    return [x, y];
  }

  /** An object that stands for the present step of the history. Undo and redo return to the same ones. */
  get step() {
    const { history, undoIdx } = this.annotation.history;
    return history[undoIdx] ?? history;
  }

  get itemIndex() {
    return this.image.multiImage ? this.image.currentImage : undefined;
  }

  get selection() {
    return this.annotation.selectedRegions.map((region) => region.cleanId);
  }

  get ids() {
    return this.annotation.regions.map((region) => region.cleanId);
  }

  get isSubmitted() {
    return Boolean(this.annotation.pk);
  }

  /** It holds nothing, or just maskloop's pre-labels as they came. */
  get isUntouched() {
    const { history, versions } = this.annotation;
    const cameWithOurs = this.prelabelVersions.every((each) => each.startsWith("maskloop-"));
    const isOurs = cameWithOurs || this.#hasStartedOver || !this.ids.length;
    return isOurs && history.history.length <= 1 && !this.isSubmitted && !versions.draft;
  }

  /** Of the predictions that the task was loaded with. */
  get prelabelVersions() {
    return (this.store.annotationStore?.predictions ?? []).map(({ createdBy }) => createdBy);
  }

  /**
   * Hold these regions as if the task had opened with them: no step to undo, and no draft. Cancelling the
   * autosave afterwards is not enough: its throttle still counts from the cancelled change, and saves at once
   * if the next comes five seconds later.
   * @param {Result[]} results
   */
  startOver(results) {
    this.#hasStartedOver = true;
    this.annotation.pauseAutosave();
    this.change(results, this.ids);
    this.annotation.reinitHistory();
    this.annotation.startAutosave();
  }

  get hasAreaTool() {
    return this.annotation.names.has(AREA_TOOL);
  }

  /** Mark a rectangle in which every object is labelled. @param {Point[]} corners two opposite ones */
  markArea(corners) {
    const within = (/** @type {0 | 1} */ axis) =>
      corners.map((point) => Math.min(Math.max(point[axis], 0), 100));
    const [x, y] = [Math.min(...within(0)), Math.min(...within(1))];
    const value = {
      x,
      y,
      width: Math.max(...within(0)) - x,
      height: Math.max(...within(1)) - y,
      rotation: 0,
    };
    const id = `area-${Math.random().toString(36).slice(2, 12)}`;
    const tags = { from_name: AREA_TOOL, to_name: this.setup.image, item_index: this.itemIndex };
    this.change([{ id, type: "rectangle", value, ...tags }], []);
  }

  /** Each region's results as they are now, by its id. */
  get resultsById() {
    return new Map(this.annotation.regions.map((region) => [region.cleanId, rememberedResults(region)]));
  }

  /** Hidden regions too. */
  allRegions() {
    return serialized(this.image.regs.filter((region) => !region.incomplete));
  }

  /** The regions that a person has hidden, grouped, or given an attribute, a note or a relation. */
  get tendedIds() {
    const { regions, relationStore } = this.annotation;
    const related = new Set(relationStore.relations.flatMap(({ node1, node2 }) => [node1, node2]));
    const parents = new Set(regions.map(({ parentID }) => parentID?.split("#")[0]));
    const isLinked = (/** @type {Region} */ region) =>
      related.has(region) || region.parentID || parents.has(region.cleanId);
    const isDescribed = (/** @type {Region} */ { meta, results }) =>
      meta?.text?.length || results.some(({ from_name }) => from_name.perregion);
    return regions
      .filter((region) => region.hidden || isLinked(region) || isDescribed(region))
      .map((region) => region.cleanId);
  }

  /** One of Label Studio's own tools has the pointer. Its smart tools only ever made prompts. */
  get usesHandTool() {
    const tool = this.image.getToolsManager().findSelectedTool();
    return Boolean(tool && !tool.dynamic) || this.annotation.isLinkingMode;
  }

  /** Not in the middle of a shape. A polygon that was just closed is "drawing" until a timer has run. */
  leaveHandTool() {
    const tools = this.image.getToolsManager();
    const tool = tools.findSelectedTool();
    if (!tool?.isDrawing || tool.currentArea?.closed) tools.unselectAll();
  }

  /** The classes that are lit in the list. While regions are selected, they are theirs. */
  get litClasses() {
    return this.labels.flatMap(({ selected, value }) => (selected && value ? value : []));
  }

  /** @param {string} [name] */
  light(name) {
    for (const label of this.labels) label.setSelected(label.value === name);
  }

  /** Whether any region might lie under a point. @param {Point} point */
  mayHit(point) {
    return this.image.regs.some((region) => !region.hidden && !distance(region.bboxCoords, [point]));
  }

  /**
   * The visible regions that a gesture can concern: those around its points, or all if it has none.
   * @param {Point[]} points @param {(string | undefined)[]} ids of regions to include in any case
   */
  regionsAround(points, ids) {
    const regions = this.image.regs
      .filter((region) => !region.hidden && !region.incomplete)
      .map((region) => ({ region, away: points.length ? distance(region.bboxCoords, points) : 0 }))
      .sort((a, b) => a.away - b.away)
      .filter(({ region, away }, rank) => !away || rank < NEIGHBOURS || ids.includes(region.cleanId))
      .map(({ region }) => region);
    return serialized(regions);
  }

  /**
   * Add, replace and remove regions as one step of the history. A replaced region keeps its place in the
   * list, its relations and its children. The selection ends, lest the next digit relabel it.
   * @param {Result[]} put @param {string[]} remove @param {string | null} [heir] takes over from the removed
   */
  change(put, remove, heir) {
    const { annotation } = this;
    const { areas, relationStore } = annotation;
    const successor = (/** @type {string} */ id) =>
      heir && remove.some((each) => this.#key(each) === id) ? this.#key(heir) : id;
    const old = [...new Set([...put.map(({ id }) => id), ...remove])].flatMap((id) => this.#find(id) ?? []);
    const places = new Map(old.map((region) => [region.cleanId, region.ouid]));
    const children = annotation.regions
      .filter((region) => old.some(({ id }) => [id, id.split("#")[0]].includes(region.parentID ?? "")))
      .map(({ id, parentID }) => ({ id, parent: successor(this.#key(parentID?.split("#")[0] ?? "")) }));
    const relations = relationStore.relations
      .filter(({ node1, node2 }) => old.includes(node1) || old.includes(node2))
      .map(({ node1, node2, direction, labels }) => {
        return {
          from: successor(node1.id),
          to: successor(node2.id),
          direction,
          labels: labels && [...labels],
        };
      });

    this.#atOnce(() => {
      annotation.unselectAreas();
      for (const region of old) annotation.deleteRegion(region);
      for (const result of put) {
        const create = (/** @type {object} */ fields) =>
          areas.put({ ...fields, ouid: places.get(result.id) });
        annotation.deserializeSingleResult(result, (id) => areas.get(id), create);
      }
      for (const { id, parent } of children) {
        if (areas.has(parent) && parent !== id) areas.get(id)?.setParentID(parent);
      }
      for (const { from, to, direction, labels } of relations) {
        if (areas.has(from) && areas.has(to) && from !== to) {
          relationStore.deserializeRelation(from, to, direction, labels);
        }
      }
    });
  }

  /** Select one region, or none. @param {string | null} [id] */
  select(id) {
    const region = id && this.#find(id);
    if (region) this.annotation.selectArea(region);
    else this.annotation.unselectAreas();
  }

  /** The points and boxes that were left behind in a draft made without the add-on. */
  get leftoverPrompts() {
    return this.annotation.regions
      .filter(({ type }) => type === "keypointregion" || type === "rectangleregion")
      .filter(({ results }) => results.every(({ from_name }) => from_name.name !== AREA_TOOL))
      .filter(({ dynamic, results }) => dynamic || results.some(({ from_name }) => from_name.smartonly))
      .map((region) => region.cleanId);
  }

  /** The editor saves a draft five seconds after a change. Do it now, and say whether one is on its way. */
  flushDraft() {
    this.annotation.saveDraftImmediately();
    return this.annotation.isDraftSaving;
  }

  /** A Submit stops drafts from being saved, even if it is then refused. */
  resumeDrafts() {
    this.#atOnce(() => {
      this.annotation.submissionStarted = 0;
    });
  }

  /** The part of the selected polygon under the pointer. @param {MouseEvent} event */
  handleAt(event) {
    const node = this.selection.length ? this.image.stageRef?.getIntersection(this.#onStage(event)) : null;
    if (node?.name().startsWith("anchor_")) return { isVertex: true, node };
    return node?.getParent().name().startsWith("border_")
      ? { isVertex: false, node: node.getParent() }
      : undefined;
  }

  /** The editor lets a vertex be dragged only under a tool, so stand in for one until the button is released. */
  allowVertexDrag() {
    const tools = this.image.getToolsManager();
    const standIn = { dynamic: true, canInteractWithRegions: true, event() {}, enable() {}, disable() {} };
    tools.findSelectedTool = () => standIn;
    const restore = () => setTimeout(() => Reflect.deleteProperty(tools, "findSelectedTool"));
    addEventListener("mouseup", restore, { once: true, capture: true });
  }

  /**
   * The annotation can be written only during one of its actions, and records its history when that ends.
   * `traverseTree` is the action that calls back.
   * @param {() => void} work
   */
  #atOnce(work) {
    this.annotation.traverseTree(() => {
      work();
      return "stop";
    });
  }

  /** @param {string} id */
  #key(id) {
    return `${id}#${this.annotation.id}`;
  }

  /** Regions drawn by hand since the page loaded are filed under their bare ids. @param {string} id */
  #find(id) {
    return this.annotation.areas.get(this.#key(id)) ?? this.annotation.areas.get(id);
  }

  /** @param {MouseEvent} event */
  #onStage(event) {
    const { left, top } = this.image.stageRef?.content.getBoundingClientRect() ?? { left: 0, top: 0 };
    return { x: event.clientX - left, y: event.clientY - top };
  }
}
