// The same API as flask_api.py, for test_gateway.py. Its argument is the port.

const { randomUUID } = require("node:crypto");
const express = require("express");

const app = express().use(express.json());
const usage = { prompt_tokens: 20, completion_tokens: 3, total_tokens: 23 };

app.post("/charges", (request, response) => {
  response.status(201).json({ id: randomUUID(), account: request.get("Catraca-Account") });
});

app.post("/v1/chat/completions", (request, response) => {
  if (!request.body.stream) {
    response.json({ choices: [{ index: 0, message: { role: "assistant", content: "abc" } }], usage });
    return;
  }

  const chunks = [..."abc"].map((content) => ({ choices: [{ index: 0, delta: { content } }] }));
  if (request.body.stream_options?.include_usage) {
    chunks.push({ choices: [], usage });
  }
  response.type("text/event-stream");
  for (const chunk of chunks) {
    response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  }
  response.end("data: [DONE]\n\n");
});

app.listen(Number(process.argv[2]), "127.0.0.1");
