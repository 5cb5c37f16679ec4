// Limits an asynchronous operation to one run at a time.

/**
 * Wrap `operation` so that all calls made during a run result in a single further run.
 * Responses therefore arrive in order, and requests never queue up.
 * @param {() => Promise<void>} operation
 * @returns {() => Promise<void>} Its promise settles with a run that started after the call.
 */
export function coalesceCalls(operation) {
  let currentRun = null;
  let nextRun = null;

  function startRun() {
    nextRun = null;
    currentRun = operation().finally(() => {
      currentRun = null;
    });
    return currentRun;
  }

  return () => {
    if (nextRun) return nextRun;
    if (!currentRun) return startRun();
    nextRun = currentRun.then(startRun, startRun);
    return nextRun;
  };
}
