// Loading several things, of which either all are kept or none.

/** Waits for every part. If any fails, frees the others. */
export async function together<Parts extends unknown[]>(...loads: Parts) {
  const outcomes = await Promise.allSettled<unknown[]>(loads);
  const parts = outcomes.map((outcome) => (outcome.status === "fulfilled" ? outcome.value : undefined));
  const failure = outcomes.find((outcome) => outcome.status === "rejected");
  if (!failure) return parts as { [Place in keyof Parts]: Awaited<Parts[Place]> };
  for (const part of parts as { dispose?: unknown }[]) if (typeof part?.dispose === "function") await part.dispose();
  throw failure.reason;
}
