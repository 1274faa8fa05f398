"""A model API and a payment route, for test_gateway.py. Arguments: the port, and for TLS a certificate and its key."""

import json
import sys
import uuid

from flask import Flask, Response, request

app = Flask(__name__)
USAGE = {"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 23}


@app.post("/charges")
def charge():
    return {"id": str(uuid.uuid4()), "account": request.headers.get("Catraca-Account")}, 201


@app.post("/v1/chat/completions")
def chat():
    body = request.get_json()
    if not body.get("stream"):
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": "abc"}}], "usage": USAGE}

    chunks = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in "abc"]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": USAGE})
    lines = [json.dumps(chunk) for chunk in chunks] + ["[DONE]"]
    return Response((f"data: {line}\n\n" for line in lines), mimetype="text/event-stream")


app.run(host="127.0.0.1", port=int(sys.argv[1]), ssl_context=tuple(sys.argv[2:]) or None)
