/** The messages of `service/server/gestures.py`, and the parts of Label Studio 1.23 that the add-on uses. */

/** A position on the upright image, in percent of its width and height. */
type Point = [x: number, y: number];
type Box = { left: number; top: number; right: number; bottom: number };
/** One entry of an annotation, in Label Studio's format. */
type Result = { id: string } & Record<string, unknown>;

type Outline = { label: string; points: Point[] };

interface Gesture {
  name: string;
  points: Point[];
  label?: string;
}

/** A gesture, and all that the backend needs to know of the screen. */
interface Question extends Gesture {
  new_id: string;
  regions: Result[];
  locked: string[];
  selected?: string;
  latest?: string;
  memo?: unknown;
  item_index?: number;
  reading?: number;
}

interface Answer {
  /** Regions to add, or to replace under their ids. */
  put: Result[];
  remove: string[];
  /** The region that was worked on. It inherits the relations of those removed. */
  focus: string | null;
  /** Nothing changes, and `focus` is to be selected. */
  select: boolean;
  outlines: Outline[];
  /** To be handed back with the next question. */
  memo: unknown;
  has_readings: boolean;
  note: string;
}

/** The messages of `service/server/similar.py`: one for each tile but the last, and then all that was found. */
type TileAnswer = { tile_count: number; outlines: Outline[] };
type Found = { score: number; results: Result[]; outline: Outline };
type SearchAnswer = { found: Found[]; replaced: string[]; threshold: number };

/** The tags of the project's config that gestures work on. */
interface Setup {
  image: string;
  labels: string | null;
}

interface KonvaNode {
  name(): string;
  getParent(): KonvaNode;
  fire(type: string, event: { evt: MouseEvent }): void;
}

interface KonvaStage {
  content: HTMLElement;
  getAbsoluteTransform(): { getMatrix(): number[] };
  getIntersection(position: { x: number; y: number }): KonvaNode | null;
}

interface Tool {
  dynamic?: boolean;
  isDrawing?: boolean;
  currentArea?: { closed?: boolean } | null;
}

interface ToolsManager {
  findSelectedTool: () => Tool | undefined;
  unselectAll(): void;
}

interface Region {
  id: string;
  cleanId: string;
  ouid: number;
  parentID: string | null;
  type: string;
  dynamic: boolean;
  hidden: boolean;
  incomplete?: boolean;
  bboxCoords?: Box | null;
  meta?: { text?: string[] };
  results: {
    from_name: { name: string; smartonly?: boolean; perregion?: boolean };
    serialize(): Result | null;
  }[];
  toJSON(): object;
  isReadOnly(): boolean;
  setParentID(id: string | null): void;
}

interface ImageTag {
  stageRef?: KonvaStage | null;
  stageWidth: number;
  stageHeight: number;
  imageIsLoaded: boolean;
  multiImage: boolean;
  currentImage: number;
  regs: Region[];
  getToolsManager(): ToolsManager;
}

interface LabelTag {
  value: string | null;
  hotkey: string | null;
  background: string;
  selected: boolean;
  setSelected(selected: boolean): void;
}

interface Relation {
  node1: Region;
  node2: Region;
  direction: string;
  labels: string[] | null;
}

interface Annotation {
  id: string;
  pk: string | null;
  versions: { draft?: unknown };
  reinitHistory(): void;
  names: Map<string, unknown>;
  areas: Map<string, Region> & { put(snapshot: object): Region };
  regions: Region[];
  selectedRegions: Region[];
  isLinkingMode: boolean;
  submissionStarted: number;
  isDraftSaving: boolean;
  saveDraftImmediately(): void;
  pauseAutosave(): void;
  startAutosave(): void;
  history: { history: object[]; undoIdx: number };
  relationStore: {
    relations: Relation[];
    deserializeRelation(from: string, to: string, direction: string, labels: string[] | null): void;
  };
  isReadOnly(): boolean;
  traverseTree(visit: () => "stop"): void;
  deserializeSingleResult(
    result: Result,
    find: (id: string) => Region | undefined,
    create: (snapshot: object) => Region,
  ): void;
  deleteRegion(region: Region): void;
  selectArea(region: Region): void;
  unselectAreas(): void;
  undo(): void;
  redo(): void;
}

interface Store {
  task?: { id: number; data: string } | null;
  annotationStore?: {
    selected: Annotation | null;
    viewingAll: boolean;
    predictions: { createdBy: string }[];
  };
  events: { on(name: string, handler: () => Promise<boolean>): void };
}

interface Window {
  Htx?: Store | null;
  APP_SETTINGS?: { hostname: string; version?: { release?: string } };
  maskloop?: { readonly isReady: boolean; readonly isBusy: boolean };
}
