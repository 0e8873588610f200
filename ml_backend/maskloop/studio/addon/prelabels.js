/** Letting a task that is open and untouched take the pre-labels of a newer round. */

/** @import { Session } from "./session.js" */

const POLL_MS = 500;

/**
 * Goes on until the annotation is touched or closed.
 * @param {Session} session @param {() => void} onTaken @param {() => boolean} isPressing
 */
export async function followPrelabels(session, onTaken, isPressing) {
  const { editor, backend, display } = session;
  const isIdle = () => editor.isUntouched && !session.isBusy && !isPressing();
  let shown = editor.prelabelVersions;
  while (editor.isOpen && editor.isUntouched) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (document.hidden || !editor.isOpen || !isIdle()) continue;
    const newer = await backend.newerPrelabels(editor.task, shown).catch(() => undefined); // a click will report it
    if (!newer || !editor.isOpen || !isIdle()) continue;
    shown = [newer.model_version];
    if (!newer.result.length && !editor.ids.length) continue;
    editor.startOver(newer.result);
    onTaken();
    display.say("These pre-labels come from the round that has just finished.");
  }
}
