import { loadGenerator, type Message, type RepositoryOptions, type RepositorySource } from "weft-runtime/generate";

export async function createChat(source: RepositorySource, options: RepositoryOptions) {
  const generator = await loadGenerator(source, options);
  const history: Message[] = [];

  async function say(content: string, show: (piece: string) => void, signal?: AbortSignal) {
    const reply = generator.generate([...history, { role: "user", content }], { signal });
    for await (const piece of reply) show(piece);
    history.push({ role: "user", content }, { role: "assistant", content: reply.text });
    return reply.statistics;
  }
  return { say, dispose: () => generator.dispose() };
}
