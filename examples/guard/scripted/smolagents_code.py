from smolagents.models import ChatMessage

from scripted import smolagents_tools


class Model(smolagents_tools.Model):
    def generate(self, messages, **options):
        calls = self.script.reply(smolagents_tools.results_in(messages), messages[0].content[0]["text"])
        code = "\n".join(f"print({name}(**{args!r}))" for _, name, args in calls) or "final_answer('Done.')"
        return ChatMessage(role="assistant", content=f"<code>\n{code}\n</code>")
