"""An agent for `--agent`: its one member needs an approval."""

from tests.support.scripted import Script, call, user_texts
from tests.teams.cast import Cast, assign, results, spawn


def tell_all(messages):
    return "; ".join([*results(messages), *user_texts(messages)[1:]])


agent = Cast(lead=Script([spawn("ann"), assign("ann", "ship")]), ann=Script(call("deploy"), tell_all)).agent()


@agent.tool_plain(requires_approval=True)
def deploy() -> str:
    return "deployed"
