"""What `ChatAgent.clone` leaves behind, or shares when it should not."""

import copy
import threading

from camel.agents import ChatAgent

_SETTINGS = (
    "_enable_snapshot_clean",
    "_stream_accumulate_explicit",
    "mask_tool_output",
    "retry_attempts",
    "retry_delay",
    "step_timeout",
    "summarize_threshold",
    "summary_window_ratio",
)
_IDENTITY = ("_original_system_message", "_system_message", "role_name", "role_type")
_TOOL_SETTINGS = ("synthesize_output", "synthesize_output_format", "synthesize_output_model")


def copy_configuration(agent: ChatAgent, clone: ChatAgent, with_memory: bool) -> None:
    clone.stop_event = threading.Event()
    _copy(agent, clone, _SETTINGS)
    if with_memory:  # the system message then arrives only as a record, which `reset()` would drop
        _copy(agent, clone, _IDENTITY)
    _copy(agent.memory, clone.memory, ("_window_size",))
    for name, tool in agent.tool_dict.items():
        _copy(tool, clone.tool_dict.get(name), _TOOL_SETTINGS)
    strategy = agent.model_backend.scheduling_strategy
    if not hasattr(clone.model_backend, strategy.__name__):
        clone.add_model_scheduling_strategy(strategy.__name__, strategy.__func__)
    # A terminator remembers that it has fired.
    clone.response_terminators = copy.deepcopy(agent.response_terminators)
    for terminator in clone.response_terminators:
        terminator.reset()  # type: ignore[no-untyped-call]


def _copy(source: object, target: object, names: tuple[str, ...]) -> None:
    for name in names:
        if hasattr(source, name) and hasattr(target, name):
            setattr(target, name, getattr(source, name))
