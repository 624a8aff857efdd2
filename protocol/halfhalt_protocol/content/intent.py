"""What a call is for, judged by the verb in its tool's name or its command.

The intents are search, read, write, wait, ask (a person), note (thinking aloud), idle (it only prints its own
words) and run (it could do anything).
"""

import re
from functools import lru_cache

_VERBS = {
    "search": "search find grep egrep rg ripgrep ag ack glob query select locate retrieve google "
    "bing duckduckgo serp tavily wikipedia suche suchen buscar busca recherche rechercher chercher cerca pesquisar "
    "zoek zoeken szukaj",
    "read": "read get view cat ls list show fetch open head tail sed nl less wc stat pwd tree describe desc inspect "
    "lookup status diff sort uniq cut awk jq xargs look browse visit download screenshot snapshot "
    "lesen lire leer ler leggi",
    "write": "write edit create update delete remove rm mv cp mkdir touch chmod tee insert append add put post patch "
    "apply replace save send set mark move rename upload commit push install approve reject archive assign publish "
    "submit notify close cancel modify change fix refactor rewrite "
    "schreiben speichern aendern bearbeiten ecrire modifier enregistrer escribir guardar editar salvar",
    "wait": "sleep wait poll watch await warten attendre esperar aguardar",
    "note": "think thinking thought reflect note plan todo todos scratchpad",
}
_INTENTS = {verb: intent for intent, verbs in _VERBS.items() for verb in verbs.split()}
_OTHER_SCRIPTS = {"search": "搜索 查找 检索 検索 검색 поиск", "wait": "等待 待機 대기"}
_COMMAND_INTENTS = _INTENTS | {"log": "read", "start-sleep": "wait"}
_ASKING = frozenset(("ask", "request", "wait", "await", "prompt", "input", "question", "confirmation"))
_PEOPLE = frozenset(("user", "human", "person", "operator", "customer", "approval", "clarification", "followup"))
_MAX_COMMAND = 400
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_QUOTED = re.compile(r"""'[^']*'?|"[^"]*"?""")
_SEPARATOR = re.compile(r"[|;&\n]+")
_REDIRECT = re.compile(r"(?<!2)>(?!&| ?/dev/null)|\bsed -i")
_PREFIXES = frozenset(("git", "sudo", "do", "time"))
_IDLE = frozenset(("cd", "echo", "true", "1", "#"))


@lru_cache(maxsize=1024)
def name_words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _NAME_WORD.findall(name))


@lru_cache(maxsize=1024)
def intent_of_name(name: str) -> str | None:
    """The first verb decides, as in `get_post`. Keeping a plan is a note whatever the verb, and replacing a write."""
    said = name_words(name)
    intents = [_INTENTS[word] for word in said if word in _INTENTS]
    asks = not _ASKING.isdisjoint(said) and not _PEOPLE.isdisjoint(said)
    if asks and (set(intents) <= {"wait"} or said[-1] in ("input", "confirmation")):
        return "ask"
    if said in (("ask",), ("confirm",), ("clarify",), ("human",)):
        return "ask"
    if not name.isascii():
        intents += [intent for intent, verbs in _OTHER_SCRIPTS.items() if any(verb in name for verb in verbs.split())]
    if "replace" in said:
        return "write"
    return "note" if "note" in intents and "note" not in said else next(iter(intents), None)


def intent_of_command(command: str) -> str:
    """Of a shell command, a statement, or the name of an action."""
    bare = _QUOTED.sub("''", command[:_MAX_COMMAND])
    intents = []
    for part in _SEPARATOR.split(bare, 8):
        said = part.split(None, 2)
        if said and said[0] not in _IDLE:
            verb = said[1] if said[0] in _PREFIXES and len(said) > 1 else said[0]
            intents.append(_COMMAND_INTENTS.get(verb.lower(), "run"))
            if verb.lower() == "select":  # its lines and comparisons are not a shell's
                return "search"
    if "wait" in intents:
        return "wait"
    if "write" in intents or ((">" in bare or " -i" in bare) and _REDIRECT.search(bare)):
        return "write"
    if not intents and bare.startswith("echo ") and not any(map(command.count, "$`*\n")):
        return "idle"
    if not intents or "run" in intents or "note" in intents:
        return "run"
    return "search" if "search" in intents else "read"
