"""The slash commands, and what `/help` shows."""

COMMANDS = "cancel copy help new no now queue quit reply resume retry sessions steer stop then to yes".split()  # noqa: SIM905

HELP = """\
steer       Enter, Ctrl+T, >> TEXT   goes in before the next model request
follow up   Alt+Enter, /then TEXT    waits until the agent would stop
interrupt   Ctrl+G, /now TEXT        steers, and cuts the model or tool short
subagent    /to ID TEXT              steers one running subagent
queue       Tab, /queue              edit, remove, reorder or promote
cancel      Esc, /cancel             drops your messages; Up recalls them
stop        Ctrl+C, /stop            holds everything
resume      Ctrl+R, /resume          lets what is held go
retry       /retry                   runs a failed turn again
answer      Enter, /reply TEXT       a number, a label or your own words
approve     Ctrl+Y, /yes             or refuse: Ctrl+N, /no [REASON]
attach      @path, a dragged file    or a clipboard image: Ctrl+V
read        PgUp, PgDn, Ctrl+O       scroll and unfold; /copy takes the answer
sessions    /sessions, /new          reopen a saved one, or start afresh
quit        Ctrl+Q, /quit            keeps the queue and the draft
Ctrl+J starts a new line. // sends text that starts with a slash."""
