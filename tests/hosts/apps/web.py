from work import research

import halfhalt

halfhalt.connect()


def app(environ, respond):
    text = research(environ["QUERY_STRING"])
    respond("200 OK", [("Content-Type", "text/plain")])
    return [text.encode()]
