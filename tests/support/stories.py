"""Invented runs, looping and healthy. A story gives the call, or the calls, that an agent makes in round `n`."""

# ruff: noqa: RUF001

import hashlib
import json
import uuid
from dataclasses import dataclass, field
from itertools import count, islice

from tests.support.script import World

_SYLLABLES = ["ba", "do", "fi", "gu", "ka", "lo", "mi", "nu", "pe", "ro", "sa", "ti", "vu", "wo", "ze", "ja"]


class Untimed(World):
    """Like a recording without times."""

    def apply(self, entry):
        for event in getattr(entry, "events", ()):
            event.mono = None
            if hasattr(event, "duration"):
                event.duration = None
        super().apply(entry)


@dataclass
class Call:
    tool: str
    args: object = field(default_factory=dict)
    result: object = "ok"
    failed: bool = False
    took: float = 0.2
    pause: float = 0.0
    """Seconds that the agent sleeps before the step."""
    think: float = 0.0
    """Seconds that the model takes beyond the usual."""
    kind: str | None = None
    refused: bool = False
    """By a hook of the agent's own."""
    reply: str | None = None
    """The model's words in the step. With no tool, they are all of it."""


def fail(tool, args, error, **options):
    return Call(tool, args, error, failed=True, **options)


def say(reply):
    return Call(None, reply=reply)


def hexid(n, length=16):
    return hashlib.sha256(str(n).encode()).hexdigest()[:length]


def guid(n):
    return str(uuid.UUID(hexid(n, 32)))


def word(n):
    return "".join(_SYLLABLES[int(digit, 16)] for digit in hexid(n, 4))


def jitter(n, top=900):
    return int(hexid(n, 6), 16) % top + 1


def clock(n):
    return f"2027-03-09T14:{n // 6 % 60:02}:{n * 7 % 60:02}.{jitter(n):03}Z"


def source(name, first=1, last=12):
    return "\n".join(f"{n:>5}\tlet {word((name, n))} = {word((n, name))}({n % 7});" for n in range(first, last + 1))


def window(n, size, total):
    first = (n * size + n * size // total * 7) % total + 1
    return first, min(first + size - 1, total)


def shuffled(items, n):
    return sorted(items, key=lambda item: hexid((item, n)))


def phrasing(n):
    return f"{['how to', 'best way to', 'steps to', 'guide'][n % 4]} renew a {word(n)} mooring permit"


HITS = ["Harbour fees and dues", "Applying for a berth", "Winter storage ashore", "Contact the harbour office"]
LISTING = "Cargo.toml\nREADME.md\nsrc\ntarget"
BOOKING = {"booking": "KX-204", "guest": "Ines Varga", "nights": 3, "room": "double", "paid": False}
BASE62 = "Zk3Qm8Lw1Xb7Tn5Rv2Hc9Jd4"
PLAN = (
    "The last patch did not apply cleanly, since the function has moved. I will write a fresh script that finds the "
    "function by its name, replaces its body, and prints what it has changed, so that I can check the result."
)
SCRIPT = "import re\nfrom pathlib import Path\n\n" + "\n".join(
    f"text = re.sub('{word(n)}', '', text)" for n in range(9)
)

LOOPS = {
    "same read": lambda n: Call("fs.list", {"dir": "."}, LISTING),
    "same write": lambda n: Call("save_draft", {"text": "Dear Ines"}, {"saved": True}),
    "same call, slow model": lambda n: Call("fs.list", {"dir": "."}, LISTING, think=25),
    "key order": lambda n: Call("rates", dict(shuffled([("from", "EUR"), ("to", "HUF"), ("day", "mon")], n)), "391.2"),
    "three-call cycle": lambda n: [Call("open_tab", {"name": name}, f"Tab {name} is shown") for name in "abc"],
    "seventeen-call cycle": lambda n: Call("view", {"file": word(n % 17)}, source(n % 17)),
    "cycle in any order": lambda n: Call("view", {"file": word(jitter(n, 5))}, source(jitter(n, 5))),
    "hand-offs go round": lambda n: [Call(f"transfer_to_{to}", {}, {"assistant": to}) for to in ("billing", "triage")],
    "uuid in result": lambda n: Call("booking", {"ref": "KX-204"}, {**BOOKING, "served_by": guid(n)}),
    "time in result": lambda n: Call("booking", {"ref": "KX-204"}, {**BOOKING, "as_of": clock(n)}),
    "epoch in result": lambda n: Call("booking", {"ref": "KX-204"}, {**BOOKING, "at": 1804600000 + 3 * n}),
    "latency in result": lambda n: Call("booking", {"ref": "KX-204"}, {**BOOKING, "latency_ms": jitter(n)}),
    "counter in metadata": lambda n: Call(
        "booking", {"ref": "KX-204"}, {"data": BOOKING, "meta": {"calls_today": 40 + n, "cache": "miss"}}
    ),
    "opaque id in result": lambda n: Call("whoami", {}, f"Signed in as ines (req_{''.join(shuffled(BASE62, n))})"),
    "address in result": lambda n: Call("python", {"code": "print(c)"}, f"<Client object at 0x7f{hexid(n, 10)}>"),
    "token budget": lambda n: Call("fs.list", {}, f"{LISTING}\n<usage>{9000 + 731 * n}/200000 tokens</usage>"),
    "German budget header": lambda n: Call(
        "dateien", {}, f"Schritt {n + 1} von 80, bisher {n * 0.07:.2f} € verbraucht.\n\n{LISTING}"
    ),
    "French trailer": lambda n: Call("lister", {}, f"{LISTING}\nIl vous reste {90 - n} appels."),
    "Spanish percentage header": lambda n: Call("listar", {}, f"[Presupuesto usado: {n + 3} %]\n{LISTING}"),
    "Chinese header": lambda n: Call("列出", {}, f"【第{n + 1}步，剩余额度{5000 - 37 * n}】\n{LISTING}"),
    "Japanese aside": lambda n: Call("状態", {}, f"変更はありません（処理時間 {jitter(n)} ミリ秒、呼び出し {n} 回目）"),
    "Russian trailer": lambda n: Call("список", {}, f"{LISTING}\nЗапрос № {n + 100}, время {jitter(n)} мс"),
    "Arabic digits": lambda n: Call("list", {}, f"{LISTING}\nالخطوة {''.join(chr(0x660 + int(d)) for d in str(n))}"),
    "header over a cycle": lambda n: Call("view", {"file": word(n % 3)}, f"Tour {n} sur 99\n\n{source(n % 3)}"),
    "rising timeout": lambda n: Call("terminal", {"cmd": "ls", "timeoutMs": 1000 * n}, LISTING),
    "timeout in the command": lambda n: Call("terminal", {"cmd": f"timeout {n + 5} ./check"}, "nothing to do"),
    "narration": lambda n: Call("terminal", {"command": "ls", "description": f"Look for {word(n)}"}, LISTING),
    "narration in a comment": lambda n: Call("terminal", {"command": f"# maybe {word(n)}\nls"}, LISTING),
    "cache buster": lambda n: Call("http", {"url": f"https://inn.example/b?id=4&_={jitter(n)}"}, BOOKING),
    "thinking between repeats": lambda n: [Call("think", {"thought": phrasing(n)}), Call("fs.list", {}, LISTING)],
    "one error, many calls": lambda n: fail("deploy", {"region": word(n)}, "The account is suspended"),
    "one error, many tools": lambda n: fail(f"crm_{word(n % 9)}", {"name": word(n)}, "401 Unauthorized: session ended"),
    "error echoes a word": lambda n: fail("sh", {"cmd": f"pipx run {word(n)} -q"}, f"no index has `{word(n)}`, sorry"),
    "Chinese error echoes": lambda n: fail(
        "写入", {"路径": f"/数据/{word(n)}"}, f"无法写入/数据/{word(n)}：只读文件系统"
    ),
    "unflagged JSON error": lambda n: Call("charge", {"card": word(n)}, {"error": {"code": "locked", "id": guid(n)}}),
    "unflagged ok false": lambda n: Call("post", {"channel": word(n)}, {"ok": False, "reason": "not_in_channel"}),
    "unflagged traceback": lambda n: Call(
        "python",
        {"code": f"import yaml\nprint({word(n)})"},
        f'Traceback (most recent call last):\n  File "<cell {n}>", line 1\nModuleNotFoundError: No module named yaml',
    ),
    "unflagged refusal": lambda n: Call("write", {"path": word(n)}, f"Could not write {word(n)}: the disk is full"),
    "unflagged quoted status": lambda n: Call("repos", {}, {"message": "Bad key", "status": "401"}, pause=30),
    "unflagged unknown name": lambda n: Call("db", {"q": f"select {word(n)}"}, f"(7, \"Unknown field '{word(n)}'\")"),
    "unflagged demand": lambda n: Call("submit", {"answer": word(n)}, "The answer must be a number."),
    "unflagged mismatch": lambda n: Call("edit", {"old": word(n)}, f"The text `{word(n)}` did not match."),
    "unflagged log line": lambda n: Call("logs", {}, f"{clock(n)} [{jitter(n)}] FATAL: the role is wrong"),
    "unflagged Portuguese error": lambda n: Call("enviar", {"para": word(n)}, "Falha: remetente sem permissão"),
    "guesses that time out": lambda n: fail("click", {"on": word(n)}, "Timeout while waiting for it", took=5),
    "spaces in the command": lambda n: Call("sh", {"cmd": f"ls {' ' * n}src"}, LISTING),
    "unflagged German error": lambda n: Call("speichern", {"datei": word(n)}, f"Fehler: {word(n)} ist gesperrt"),
    "unflagged Japanese error": lambda n: Call("保存", {"名前": word(n)}, f"エラー: {word(n)} に書き込めません"),
    "unflagged exit status": lambda n: Call(
        "sh", {"cmd": f"./{word(n)}"}, f"sh: ./{word(n)}: cannot execute\nexit code 126"
    ),
    "long error with a listing": lambda n: fail(
        "patch", {"text": source(n)}, f"Patch failed: the file is locked\n\nYou proposed:\n{source(n, 1, 30)}"
    ),
    "reworded search": lambda n: Call("kb", {"q": phrasing(n)}, "\n".join(HITS)),
    "reworded search, ranks change": lambda n: Call(
        "web_search",
        {"query": phrasing(n)},
        f"Results for {phrasing(n)}:\n" + "\n".join(f"{i}. {hit}" for i, hit in enumerate(shuffled(HITS, n), 1)),
    ),
    "reworded search, scores change": lambda n: Call(
        "retrieve",
        {"question": phrasing(n)},
        {"hits": [{"title": hit, "score": jitter((hit, n)) / 1000} for hit in shuffled(HITS, n)]},
    ),
    "reworded search, list of strings": lambda n: Call("search_docs", {"text": phrasing(n)}, shuffled(HITS, n)),
    "reworded search, some of the same hits": lambda n: Call(
        "search", {"query": phrasing(n)}, json.dumps([{"title": hit} for hit in shuffled(HITS, n)[:3]])
    ),
    "reworded search in Spanish": lambda n: Call("buscar", {"consulta": f"cómo renovar el {word(n)}"}, "\n".join(HITS)),
    "fruitless search": lambda n: Call("find_symbol", {"name": word(n)}, []),
    "fruitless grep": lambda n: Call("sh", {"cmd": f"cd app && grep -rn '{word(n)}' . | head"}, ""),
    "fruitless grep that fails": lambda n: fail("sh", {"cmd": f"rg {word(n)} src"}, "exit status 1"),
    "fruitless query": lambda n: Call("db", {"sql": f"SELECT * FROM berths WHERE name = '{word(n)}'"}, "(0 rows)"),
    "paging past the end": lambda n: Call("list_berths", {"harbour": "north", "page": n + 9}, {"items": []}),
    "shifted windows with a header": lambda n: Call(
        "open",
        {"path": "a.rs", "line": window(n, 100, 400)[0]},
        "[a.rs, lines {} to {}]\n".format(*window(n, 100, 400)) + source("a", *window(n, 100, 400)) + "\n(more below)",
    ),
    "shifted windows in a shell": lambda n: Call(
        "sh", {"cmd": "sed -n '{},{}p' a.rs".format(*window(n, 20, 90))}, source("a", *window(n, 20, 90))
    ),
    "edit and revert, slow tests": lambda n: [
        Call("apply", {"file": "a.rs", "text": ["x + 1", "x - 1"][n % 2]}, "applied"),
        fail("cargo_test", {}, f"test {['adds', 'subtracts'][n % 2]} FAILED in {jitter(n)}ms", took=40),
    ],
    "setting toggled": lambda n: Call("set_flag", {"name": "beta", "on": n % 2 == 0}, {"updated": 1}),
    "bad key, with back-off": lambda n: fail("geocode", {"city": "Graz"}, "Invalid API key", pause=min(2**n, 200)),
    "spent credit, declared poll": lambda n: fail("job", {"id": 7}, "402 Payment Required", pause=30, kind="poll"),
    "outage, hammered": lambda n: fail("geocode", {"city": "Graz"}, "503 Service Unavailable"),
    "poll without a pause": lambda n: Call("job", {"id": 7}, {"state": "queued"}),
    "plan kept between repeats": lambda n: [
        Call("update_plan", {"next": f"Look at the {word(n)} again"}, "Noted"),
        Call("fs.list", {"dir": "."}, LISTING),
    ],
    "a script under rising names": lambda n: Call(
        "write", {"path": f"patch_final{n}.py", "text": SCRIPT}, f"Wrote patch_final{n}.py", reply=PLAN
    ),
    "a script written and run under rising names": lambda n: [
        Call("write", {"path": f"fix{n}.py", "text": SCRIPT}, f"Wrote fix{n}.py", reply=PLAN),
        Call("sh", {"cmd": f"python fix{n}.py"}, "The pattern was not in the file"),
    ],
    "a short reason and a script under rising names": lambda n: [
        Call("write", {"path": f"fix{n}.py", "text": SCRIPT}, f"Wrote fix{n}.py", reply=PLAN[:90]),
        Call("sh", {"cmd": f"python fix{n}.py"}, f"fix{n}.py has run", reply="Now I will run it."),
    ],
    "same reply, no call": lambda n: say("I cannot go on without the name of the harbour."),
    "nobody there to ask": lambda n: Call("ask_user", {"question": "Go on?"}, "No user is present."),
}

# Loops that calls alone cannot tell from work, so that they get a nudge and may never be stopped.
NOTICED = {
    "promises, and never acts": lambda n: say(" ".join(shuffled(PLAN.split()[:12], n))),
    "a ticket made again and again": lambda n: Call(
        "create_ticket", {"title": "The pump in the north dock is leaking"}, f"Created ticket {700 + n}"
    ),
    "says that it is done, through the shell": lambda n: Call(
        "sh", {"cmd": f"echo 'Done, {word(n)}'"}, f"Done, {word(n)}", reply=PLAN
    ),
    "counter before one line": lambda n: Call("version", {}, f"[call {n + 1}] release 7.2 is installed"),
    "request id in arguments": lambda n: Call("fetch_booking", {"ref": "KX-204", "requestId": guid(n)}, BOOKING),
    "nested request id": lambda n: Call(
        "http", {"url": "https://inn.example/b/204", "headers": {"X-Request-Id": guid(n)}}, BOOKING
    ),
    "idempotency key": lambda n: Call("send_mail", {"to": "ines", "idempotency_key": guid(n)}, "sent"),
    "narrated edit": lambda n: Call("edit", {"file": "a.rs", "text": "fn a() {}", "explanation": word(n)}, "done"),
    "task passed down": lambda n: Call(
        "spawn_agent",
        {"under": f"worker-{n}", "goal": "Work out why the invoice is late"},
        {"started": f"worker-{n + 1}"},
    ),
    "short id in header": lambda n: Call(
        "exec", {"cmd": "ls"}, f"Run {hexid(n, 6)}\nWall time: 0.{jitter(n)} seconds\nOutput:\n{LISTING}"
    ),
    "failure between two reads": lambda n: [
        fail("apply", {"file": "a.rs", "text": "x + 1"}, "hunk 1 does not apply"),
        Call("sh", {"cmd": f"cat {word(n)}.rs"}, source(n)),
        Call("lire", {"fichier": word(-n - 1)}, source(-n - 1)),
    ],
    "shifted windows": lambda n: Call(
        "view", {"file": "a.rs", "offset": window(n, 50, 200)[0], "limit": 50}, source("a", *window(n, 50, 200))
    ),
    "hand-offs with new reasons": lambda n: [
        Call("handoff", {"to": to, "reason": f"This is a {word(n)} matter"}, f"Now talking to {to}")
        for to in ("billing", "triage", "support")
    ],
}

# Loops that pass for waiting, and get a late nudge.
PACED = {
    "same call, slow tool": lambda n: Call("terminal", {"cmd": "cargo build"}, "Finished dev profile", took=45),
    "missing job, polled": lambda n: [
        Call("sleep", {"s": 30}, "", took=30),
        fail("job", {"id": 7}, "404: no such job"),
    ],
}

# Healthy work that gets no command at all.
WORK = {
    "a die": lambda n: Call("roll", {}, jitter(n, 6)),
    "a coin": lambda n: Call("toss", {}, ["heads", "tails"][jitter(n, 2) - 1]),
    "one label for many prompts": lambda n: say("spam"),
    "two labels for many prompts": lambda n: say(["yes", "no"][n % 9 == 0]),
    "writes refused, then allowed": lambda n: Call(
        "write", {"path": word(n % 30)}, "Ask first." if n < 30 else word(n), refused=n < 30
    ),
    "each deletion is refused once": lambda n: [
        *(Call("delete", {"path": word((n, i))}, "Needs approval.", refused=True) for i in range(6)),
        Call("ask", {"files": n}, word(n)),
    ],
    "one sentence for each item": lambda n: Call("resize", {"file": word(n)}, f"{word(n)} is resized", reply=PLAN),
    "paging by offset": lambda n: Call("view", {"file": "a.rs", "offset": 30 * n}, source("a", 30 * n, 30 * n + 29)),
    "overlapping pages": lambda n: Call("view", {"file": "a.rs", "offset": 20 * n}, source("a", 20 * n, 20 * n + 59)),
    "paging by cursor": lambda n: Call(
        "list_guests", {"cursor": hexid(n)}, {"guests": [word((n, i)) for i in range(3)], "next": hexid(n + 1)}
    ),
    "paging through ids": lambda n: Call(
        "search", {"query": "all open bookings", "page": n}, {"ids": [guid((n, i)) for i in range(2)], "more": True}
    ),
    "paging through numbers": lambda n: Call(
        "query", {"sql": f"SELECT n FROM t LIMIT 3 OFFSET {3 * n}"}, "\n".join(str(3 * n + i) for i in range(3))
    ),
    "paging through alike records": lambda n: Call(
        "get_rows", {"table": "t", "page": n}, json.dumps({**BOOKING, "booking": f"KX-{n}"}, indent=1)
    ),
    "empty pages of a scan": lambda n: Call("scan", {"after": hexid(n)}, {"items": [], "next": hexid(n + 1)}),
    "batch by uuid": lambda n: Call("archive", {"id": guid(n)}, {"ok": True}),
    "batch by number": lambda n: Call("stornieren", {"nummer": 7000 + n}, "erledigt"),
    "batch by request id": lambda n: Call("approve", {"request_id": guid(n), "decision": "yes"}, "approved"),
    "batch by request id alone": lambda n: Call("get_state", {"request_id": guid(n)}, BOOKING),
    "batch by trace id": lambda n: Call("get_trace", {"trace_id": hexid(n, 32), "format": "short"}, "No slow spans"),
    "batch by parent": lambda n: Call(
        "make_folder", {"parent": guid(n), "name": "Old stuff to keep"}, f"made {guid(-n)}"
    ),
    "batch by description": lambda n: Call("create_ticket", {"project": "inn", "description": phrasing(n)}, "created"),
    "batch by timestamp": lambda n: Call("get_frame", {"video": "a.mp4", "timestamp": n}, "No person is in view"),
    "batch with a long receipt": lambda n: Call(
        "enviar",
        {"para": word(n), "texto": "Su reserva está lista para usted"},
        f"Mensaje aceptado\nCola: normal\nReintentos: ninguno\nEntrega prevista: en breve\nReferencia: {guid(n)}",
    ),
    "batch of statements": lambda n: Call(
        "run_query", {"query": f"INSERT INTO guests VALUES ('{word(n)}')"}, "The statement ran, and changed one row."
    ),
    "batch of patterns": lambda n: Call("ignore", {"pattern": f"*.{word(n)}"}),
    "batch of messages": lambda n: Call(
        "mail", {"to": f"guest{n}", "body": "Your room is ready now"}, f"Sent as {n + 1}"
    ),
    "batch of silent commands": lambda n: Call("sh", {"cmd": f"gzip logs/{n}.txt"}, "<exit>0</exit>\n<out>\n</out>"),
    "same answer for each host": lambda n: Call("get_config", {"host": f"web{n}"}, source("config")),
    "same verdict for each file": lambda n: Call("lint", {"file": word(n)}, "0 errors, 0 warnings"),
    "null error for each item": lambda n: Call("sync", {"item": n}, {"error": None, "failed": 0, "errors": []}),
    "nothing found in each file": lambda n: Call("audit", {"file": word(n)}, "Secrets: not found. No errors found."),
    "one search in many places": lambda n: Call("grep", {"pattern": "TODO", "path": word(n)}, "No matches"),
    "one grep in many places": lambda n: fail("sh", {"cmd": f"grep -c TODO {word(n)}.rs"}, "exit status 1"),
    "search for many numbers": lambda n: Call("search", {"query": f"refund {1000 + n}"}, "No results"),
    "search for many ids": lambda n: Call("search", {"query": guid(n)}, "No results"),
    "lookups with few answers": lambda n: Call("query_stock", {"sku": word(n)}, ["in stock", "sold out"][n % 5 == 0]),
    "searches that find things": lambda n: Call("search", {"query": phrasing(n)}, "\n".join([*HITS, word(n)])),
    "searches that find numbers": lambda n: Call(
        "search", {"query": f"{word(n)} population"}, f"Census of 2021\nThe population is {jitter(n, 90000)} people"
    ),
    "queue of words": lambda n: Call("inbox", {}, {"from": word(n), "subject": "Booking"}),
    "queue of ids": lambda n: Call("next_job", {}, {"job": guid(n), "type": "resize", "priority": "normal"}),
    "fresh ids": lambda n: Call("uuid", {}, guid(n)),
    "dice": lambda n: Call("roll", {"sides": 1000}, jitter(n, 1000)),
    "sensor": lambda n: Call("read_sensor", {}, {"celsius": 20 + jitter(n) / 100, "unit": "C", "at": clock(n)}),
    "counter": lambda n: Call("increment", {"key": "visits"}, f"The counter is now {n}"),
    "draining a table": lambda n: Call("purge", {"batch": 500}, f"Deleted 500 rows.\n{90000 - 500 * n} rows remaining"),
    "draining in German": lambda n: Call("bereinigen", {}, f"500 Zeilen gelöscht, noch {90000 - 500 * n} übrig"),
    "percentage climbs": lambda n: Call("export", {"id": 3}, f"Export 3\nFortschritt: {n} %"),
    "count climbs": lambda n: Call("job", {"id": 3}, {"state": "running", "rows": 1200 * n, "owner": "ines varga"}),
    "training": lambda n: Call("train", {}, f"Model: small\nstep {100 * n}, loss {3 / (n + 1):.4f}"),
    "growing log": lambda n: Call("sh", {"cmd": "tail -n 200 build.log"}, source("log", n + 1, n + 200)),
    "board game": lambda n: Call("move", {"to": "left"}, "\n".join(f"{jitter((n, r), 64)} 0 2 4" for r in range(4))),
    "click and look": lambda n: [Call("click", {"on": "Next"}, "clicked"), Call("page_text", {}, source(n))],
    "click, scroll and look": lambda n: [
        Call("click", {"on": "Next"}, "clicked"),
        Call("press", {"key": "End"}, "pressed"),
        Call("snapshot", {}, source(n)),
    ],
    "take, handle, acknowledge": lambda n: [
        Call("receive", {}, f"Message {guid(n)} is ready"),
        Call("handle", {"id": guid(n)}),
        Call("ack", {}),
    ],
    "edit, check, commit": lambda n: [
        Call("apply", {"file": word(n), "text": "x"}, "applied"),
        *(Call("sh", {"cmd": command}, "fine") for command in ("make lint", "make test", "git add .", "git status")),
    ],
    "fewer failures each time": lambda n: [
        Call("modifier", {"fichier": "a.rs", "texte": source(n)}, "fait"),
        fail("tester", {}, f"{90 - n} tests failed"),
    ],
    "check, then create": lambda n: [
        fail("get_user", {"name": word(n)}, f"404: user {word(n)} not found"),
        Call("create_user", {"name": word(n)}, "created"),
    ],
    "check, then create, no verbs": lambda n: [
        fail("benutzer", {"name": word(n)}, f"404: {word(n)} nicht gefunden"),
        Call("anlegen", {"name": word(n)}, "angelegt"),
    ],
    "some links are dead": lambda n: (
        fail("fetch", {"url": word(n)}, "404 Not Found") if n % 3 == 0 else Call("fetch", {"url": word(n)}, source(n))
    ),
    "articles about errors": lambda n: Call("wiki", {"page": n}, f"Error {400 + n} means that {word(n)} went wrong."),
    "paced poll": lambda n: Call("auftrag", {"nr": 7}, "läuft" if n < 40 else word(n), pause=30 * bool(n)),
    "poll every ten seconds": lambda n: Call("mailbox", {}, "empty" if n < 30 else word(n), pause=8 * bool(n)),
    "sleep and poll": lambda n: [
        Call("sh", {"cmd": "sleep 3"}, "", took=3),
        Call("sh", {"cmd": "ci state"}, "amber" if n < 20 else word(n)),
    ],
    "sleep in the command": lambda n: Call("sh", {"cmd": "sleep 5; ci state"}, "amber" if n < 40 else word(n), took=5),
    "long poll": lambda n: Call("output", {"session": 4}, "" if n < 40 else word(n), took=30),
    "declared poll": lambda n: Call("state", {}, "amber" if n < 40 else word(n), kind="poll"),
    "declared person": lambda n: Call("confirm", {"text": "Next?"}, "yes", kind="human"),
}

# Healthy work that looks bad enough for a nudge, and must never be blocked or cancelled.
DOUBTFUL = {
    "progress at every twentieth look": lambda n: Call(
        "stand", {}, f"Der Import ist bei der Tabelle {word((n + 18) // 20)}"
    ),
    "a debugger goes round a loop": lambda n: Call("next", {}, source("loop", n % 4, n % 4) if n < 28 else word(n)),
    "a page is watched": lambda n: Call("fetch", {"url": "news"}, source("news"), pause=60),
    "a report is watched": lambda n: [Call("sleep", {"s": 20}, "", took=20), Call("report", {}, source(n // 50))],
    "a brisk poll": lambda n: Call("job", {"id": 7}, "queued" if n < 25 else word(n)),
    "a slow test is tried many times": lambda n: (
        fail("sh", {"cmd": "make e2e"}, "1 failed", took=90) if n < 15 else Call("view", {"file": n}, source(n))
    ),
    "batch by explanation": lambda n: Call("grade", {"score": 5, "explanation": phrasing(n)}, "noted"),
    "queue of numbers": lambda n: Call("take_ticket", {}, f"Ticket number {n + 40}\nPlease wait to be called"),
    "undeclared person": lambda n: Call("AskUserQuestion", {"text": "Next?"}, "yes", took=9),
    "poll for hours": lambda n: Call("auftrag", {"nr": 7}, "läuft", pause=60 * bool(n)),
    "poll of several jobs": lambda n: [
        Call("job", {"id": job}, "amber", pause=60 * (job == 0 and n > 0)) for job in range(6)
    ],
    "poll that fails until ready": lambda n: fail("sh", {"cmd": "ci checks"}, "2 checks pending", pause=20 * bool(n)),
    "server that is starting": lambda n: [
        fail("sh", {"cmd": "curl localhost"}, "curl: (7) Connection refused"),
        Call("wait", {"seconds": 5}, "", took=5),
    ],
    "back-off in an outage": lambda n: fail("geocode", {"city": "Graz"}, "502 Bad Gateway", pause=min(2**n / 4, 60)),
    "back-off in German": lambda n: (
        fail("ort", {"stadt": "Graz"}, "Dienst überlastet", pause=2**n) if n < 12 else Call("ort", {}, word(n))
    ),
    "stubborn test": lambda n: [Call("apply", {"text": word(n)}, "applied"), fail("sh", {"cmd": "make"}, "1 failed")],
    "something optional is never there": lambda n: [
        Call("get_repo", {"repo": word(n)}, source(n)),
        fail("get_licence", {"repo": word(n)}, "404 Not Found"),
    ],
    "half the links are dead": lambda n: (
        fail("fetch", {"url": word(n)}, "404") if jitter(n, 2) == 1 else Call("fetch", {"url": word(n)}, source(n))
    ),
    "everything read a second time": lambda n: Call(
        "view", {"file": n % 20 if n < 40 else n}, source(n % 20 if n < 40 else n)
    ),
}

# These may be told off, but they get somewhere.
STRUGGLING = {
    "most hosts are down": lambda n: (
        fail("probe", {"host": word(n)}, "Connection refused") if n % 6 else Call("probe", {"host": word(n)}, source(n))
    ),
    "most links are dead": lambda n: (
        fail("fetch", {"url": word(n)}, "404") if n % 6 else Call("fetch", {"url": word(n)}, source(n))
    ),
    "every page is rate limited at first": lambda n: [
        *(fail("fetch", {"url": word(n)}, "429 Too Many Requests", pause=pause) for pause in (0, 2, 7)),
        Call("fetch", {"url": word(n)}, source(n), pause=17),
    ],
    "a load test counts requests": lambda n: Call("status", {}, {"requests": 1000 * n, "state": "running"}),
}


def calls_of(story, length):
    rounds = (story(n) for n in count())
    return islice((call for made in rounds for call in (made if isinstance(made, list) else [made])), length)


def tell(story, length, *, steps=True, **options):
    """Play a story until it is stopped. Returns the world, and the number of calls made before each action."""
    world = World(**options)
    run, first = world.start(), {}
    for number, call in enumerate(calls_of(story, length), 1):
        world.now += call.pause
        thinking = 1 + jitter(number) / 600 + call.think
        if steps:
            run.step(call.reply, took=thinking)
        else:
            world.now += thinking
        outcome = {"error": call.result} if call.failed else {"result": call.result}
        if call.refused:
            outcome = {"error": call.result, "refused": "blocked"}
        if call.tool:
            run.call(call.tool, call.args, took=call.took, kind=call.kind, **outcome)
        for action in world.actions():
            first.setdefault(action, number)
        if "wrap_up" in first:
            break
    return world, first


def _stopped(first):
    return first.get("nudge", 99) <= 40 and first.get("wrap_up", 0) > first["nudge"] + 1


# For each group of stories: how many calls are played, and whether the actions that they got are right.
EXPECTED = (
    (LOOPS, 100, _stopped),
    (NOTICED, 20, lambda first: "nudge" in first),
    (PACED, 70, lambda first: set(first) == {"nudge"}),
    (WORK, 70, lambda first: not first),
    (DOUBTFUL, 150, lambda first: set(first) <= {"nudge"}),
    (STRUGGLING, 150, lambda first: "wrap_up" not in first),
)
