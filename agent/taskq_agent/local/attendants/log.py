"""The attendant that sends the rest of a long log."""

from taskq_agent.account import Account
from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.attendants.attendant import attend
from taskq_agent.local.user_files import Files
from taskq_protocol.host.log_rests import read_rest
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.wire.streams import Stream


def main(_arguments: list[str]) -> None:
    sender = _Sender()
    attend(sender.serve, become=sender.become)


class _Sender:
    def become(self, account: Account) -> None:
        self._files = Files(account)

    def serve(self, stream: Stream, _assignment: Assignment) -> None:
        for piece in read_rest(stream.expect(LogRest), self._files.open):
            stream.write(piece)
