// An agent on the Vercel AI SDK, which knows nothing of halfhalt: ai_sdk.mjs FOLDER_WITH_NODE_MODULES API
import { createRequire } from "node:module";

const [folder, api] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const model =
  api === "messages"
    ? require("@ai-sdk/anthropic").anthropic("claude-sonnet-4-6")
    : require("@ai-sdk/openai").openai[api]("gpt-5");
const shell = tool({
  inputSchema: z.object({ command: z.string() }),
  execute: async ({ command }) => command.replace("echo ", ""),
});
const result = streamText({
  model,
  prompt: "Why does the test fail?",
  tools: { shell },
  stopWhen: stepCountIs(100),
  onError: ({ error }) => {
    console.error(error.message);
    process.exit(1);
  },
});
console.log(await result.text);
