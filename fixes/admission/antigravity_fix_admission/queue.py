"""Who may start a turn, and when. Times are those of a clock that all processes share."""

import attrs

#: A waiter that has not shown itself for this long, such as a suspended one, is passed over.
SECONDS_UNTIL_ABSENT = 5.0
#: A turn that stays silent stops counting as a start after this long.
SECONDS_TO_START = 30.0


@attrs.frozen
class Limits:
    seats: int
    starts: int
    start_interval: float


@attrs.define
class Ticket:
    """A turn that waits or runs. It says nothing of the prompt."""

    id: str
    #: The process, and the agent that it works for.
    owner: str
    agent: str
    model: str
    limits: Limits
    seen_at: float = 0.0
    seated: bool = False
    starting_until: float = 0.0


@attrs.frozen
class Wait:
    #: From 1.
    place: int
    reason: str


@attrs.define
class Queue:
    #: Oldest first.
    tickets: list[Ticket] = attrs.Factory(list)
    last_start: float | None = None
    #: For each overloaded model, when it may be used again.
    cooling: dict[str, float] = attrs.Factory(dict)

    def cool(self, model: str, until: float) -> None:
        self.cooling[model] = max(until, self.cooling.get(model, until))

    def try_seat(self, ticket: Ticket, now: float) -> Wait | None:
        """Seat one of `tickets` if it is its turn. Otherwise say what it waits for."""
        if now - ticket.seen_at > SECONDS_UNTIL_ABSENT / 4:
            ticket.seen_at = now
        self.cooling = {model: until for model, until in self.cooling.items() if until > now}
        seated = [each for each in self.tickets if each.seated]
        served = {each.agent for each in seated}
        line = [
            each
            for each in self.tickets
            if not each.seated and (each is ticket or now - each.seen_at < SECONDS_UNTIL_ABSENT)
        ]
        line.sort(key=lambda each: (each.model in self.cooling, each.agent in served))
        place = line.index(ticket) + 1

        # Processes may be set up differently. While one takes part, its limits hold for all.
        limits = [each.limits for each in (*seated, *line)]
        if ticket.model in self.cooling:
            return Wait(place, "the model is overloaded")
        if len(seated) >= min(each.seats for each in limits):
            return Wait(place, "all seats are taken")
        starting = sum(each.starting_until > now for each in seated)
        interval = max(each.start_interval for each in limits)
        too_soon = self.last_start is not None and now < self.last_start + interval
        if place > 1 or too_soon or starting >= min(each.starts for each in limits):
            return Wait(place, "other turns are starting")
        ticket.seated, ticket.starting_until = True, now + SECONDS_TO_START
        self.last_start = now
        return None
