"""Cuts bags into episodes, whose messages stay as they were recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timezone
from functools import partial
from itertools import chain
from pathlib import Path

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import LOSS_TOPIC, RecordingAligner
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact.tracking import OPEN_SHARE, ReferenceTracker
from vitac_wm.episodes.formats.bags.finding import BagFiles, group_into_bags, storage_files
from vitac_wm.episodes.formats.bags.mapping import Trial, fitted_rig, kept_topics
from vitac_wm.episodes.formats.bags.reading import END_OF_TIME_NS, Bag, open_bag
from vitac_wm.episodes.formats.cuts import Cut
from vitac_wm.episodes.formats.destination import Planned, import_each, stable_id
from vitac_wm.episodes.header import MAX_EPISODE_S, Header, Outcome, PolicyInfo, check_outcome
from vitac_wm.episodes.reader import is_episode
from vitac_wm.episodes.reduction import Reducer
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.episodes.writer import STATIC_TRANSFORMS, EpisodeWriter, static_frames
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig, Task, channels
from vitac_wm.rig.schema import SECOND_NS, Reduction

# rosbag2 goes from one split to the next without a pause.
LONGEST_PAUSE_IN_A_BAG_S = 2.0
MAX_STATIC_MESSAGES = 100
# The untouched gel is sought this far before a cut, a stretch at a time.
LOOK_BACK_NS = 120 * SECOND_NS
STRETCH_NS = 5 * SECOND_NS


def find_bags(source: Path) -> list[BagFiles]:
    """Earlier imports may lie inside the source, and are no bags to import again."""
    files = [path for path in storage_files(source) if path == source or not is_episode(path)]
    return group_into_bags(files, source)


def import_bags(
    bags: Sequence[BagFiles],
    out: Path,
    rig: Rig | None,
    task: str | None,
    cuts: Sequence[Cut] = (),
    outcome: Outcome | None = None,
    policy: PolicyInfo | None = None,
) -> list[Path]:
    """One episode for each bag, or for each cut of a single bag. A cut's own outcome wins."""
    check_outcome(outcome)
    if cuts and len(bags) > 1:
        raise VitacError(f"cuts are for one bag, and here are {len(bags)}, such as {bags[0].path}")
    if rig is None:
        raise VitacError(
            f"{bags[0].path} is a bag, so give --rig FILE; `vitac init FILE --bag BAG` drafts one"
        )
    if task is None and len(rig.tasks) > 1:
        raise VitacError(f"say which task this is with --task; the rig has {', '.join(rig.tasks)}")
    task = task or next(iter(rig.tasks), "imported")
    with ExitStack() as stack:
        if cuts:
            source = _Source(stack.enter_context(open_bag(bags[0])), bags[0], rig)
            # A slip in one cut is found before any is written.
            labelled = (cut._replace(outcome=cut.outcome or outcome) for cut in cuts)
            plans = [source.plan(cut, task, policy) for cut in labelled]
            return import_each(out, plans, lambda plan: plan)

        def plan_whole(files: BagFiles) -> Planned:
            stack.close()
            source = _Source(stack.enter_context(open_bag(files)), files, rig)
            return source.plan(Cut(outcome=outcome), task, policy)

        return import_each(out, bags, plan_whole)


class _Source:
    def __init__(self, bag: Bag, files: BagFiles, rig: Rig) -> None:
        if not bag.traffic:
            raise VitacError("; ".join([f"{bag.path} holds no messages", *bag.damage]))
        if (
            files.grouped_by_name
            and not files.missing
            and bag.longest_pause_s > LONGEST_PAUSE_IN_A_BAG_S
        ):
            raise VitacError(
                f"{files.files[0]} and the next are named like one bag's splits, but lie "
                f"{bag.longest_pause_s:.0f} s apart; import each file by itself"
            )
        for damage in bag.damage:
            say(f"{bag.path}: {damage}")
        self.bag, self.rig = bag, fitted_rig(rig, bag)
        self.topics = kept_topics(self.rig, bag)

    def plan(self, cut: Cut, task: str, policy: PolicyInfo | None) -> Planned:
        start_ns, end_ns = self._range_ns(cut)
        name = self.bag.path.resolve().name.partition(".")[0]
        header = Header(
            id=stable_id(f"{self.bag.digest} {start_ns} {end_ns}"),
            created=datetime.fromtimestamp(start_ns // SECOND_NS, timezone.utc),
            rig=self.rig,
            task=task,
            instruction=self.rig.tasks.get(task, Task()).instruction,
            source="rollout" if policy else "import",
            policy=policy,
            origin=f"bag {name} {cut}",
        )
        offset_s = (start_ns - self.bag.start_ns) // SECOND_NS
        write = partial(self._write, header, start_ns, end_ns, cut.outcome)
        return Planned(header, f"{task}-{name}-{offset_s:05d}", write, outcome=cut.outcome)

    def _range_ns(self, cut: Cut) -> tuple[int, int]:
        bag = self.bag
        length_s = (bag.end_ns - bag.start_ns) / SECOND_NS
        end_s = 1e10 if cut.end_s is None else cut.end_s
        if not 0 <= cut.start_s < end_s <= 1e10:
            raise VitacError(f"the cut {cut} must start at 0 or later, and end after it starts")
        origin_ns = 0 if cut.start_s > max(length_s, 1e9) else bag.start_ns
        start_ns = max(origin_ns + round(cut.start_s * SECOND_NS), bag.start_ns)
        end_ns = min(origin_ns + round(end_s * SECOND_NS), bag.end_ns + 1)
        if start_ns >= end_ns:
            raise VitacError(f"the cut {cut} lies outside {bag.path}, which lasts {length_s:.1f} s")
        if end_ns - start_ns > MAX_EPISODE_S * SECOND_NS:
            raise VitacError(
                f"{bag.path} lasts {length_s:.0f} s and an episode at most {MAX_EPISODE_S} s; "
                "cut it with --cut START:END"
            )
        return start_ns, end_ns

    def _write(
        self,
        header: Header,
        start_ns: int,
        end_ns: int,
        outcome: Outcome | None,
        folder: Path,
        name: str,
    ) -> Path:
        trial, whole = Trial(self.rig), True
        inside = self.bag.messages(set(self.topics), start_ns, end_ns)
        with EpisodeWriter(folder, header, name) as writer:
            try:
                for message in self._reduced(chain(self._latched(start_ns, end_ns), inside)):
                    whole &= message.topic != LOSS_TOPIC
                    if info := self.topics.get(message.topic):
                        writer.declare(message.topic, message.type, info)
                    trial.add(message)
                    writer.write(message._replace(sequence=0))
                trial.finish()
                if trial.widest_m < OPEN_SHARE * self.rig.gripper.max_width_m:
                    self._attach_earlier_touch(writer, start_ns)
            except VitacError as fault:
                offset_s = (start_ns - self.bag.start_ns) / SECOND_NS
                raise VitacError(f"{self.bag.path}, from {offset_s:g} s: {fault}") from None
            problems = self.bag.frozen(set(self.topics), start_ns, end_ns)
            problems += [] if whole else [f"its bag lost messages: {self.bag.damage[0]}"]
            return writer.finish(outcome, whole, problems)

    def _attach_earlier_touch(self, writer: EpisodeWriter, start_ns: int) -> None:
        """A cut that holds an object throughout never shows the gel untouched, but its bag may."""
        tactile = {role: s for role, s in self.rig.streams.items() if s.kind == "tactile"}
        if not (tactile and self.rig.gripper.state):
            return
        rig = self.rig.model_copy(update={"streams": tactile})
        for end_ns in range(start_ns, max(self.bag.start_ns, start_ns - LOOK_BACK_NS), -STRETCH_NS):
            recording, steps, tracker = RecordingAligner(rig), StepCodec(rig), ReferenceTracker(rig)
            earlier = self.bag.messages(set(recording.aligner.topics), end_ns - STRETCH_NS, end_ns)
            for message in self._reduced(earlier):
                for step in map(steps.decode, recording.add(message)):
                    tracker.add(step.observation, step.applied or step.requested)
            tracker.finish()
            if tracker.references:
                tracker.attach(writer)
                return

    def _latched(self, start_ns: int, end_ns: int) -> Iterator[Message]:
        """What a subscriber would be handed at the start. Any publisher may add a static frame."""
        latched = {topic for topic, info in self.topics.items() if info.latched}
        commands = {channel.topic for channel in channels(self.rig) if channel.is_command}
        held: dict[str, dict[bytes, Message]] = defaultdict(dict)
        for message in self.bag.messages(latched, 0, start_ns):
            kept = held[message.topic]
            kept.pop(message.data, None)
            kept[message.data] = message
            if len(kept) > (MAX_STATIC_MESSAGES if message.topic == STATIC_TRANSFORMS else 1):
                del kept[next(iter(kept))]
        # The recorder may have found a publisher only after this cut's end.
        late = {t for t in latched - commands if min(self.bag.traffic[t].received_ns) >= end_ns}
        for message in self.bag.messages(late, end_ns, END_OF_TIME_NS):
            held[message.topic] = held[message.topic] or {message.data: message}
        held.pop(LOSS_TOPIC, None)
        if STATIC_TRANSFORMS in latched and (frames := static_frames(self.rig)):
            data = codec.encode_transforms(frames, start_ns)
            held[STATIC_TRANSFORMS][data] = Message(STATIC_TRANSFORMS, codec.TRANSFORMS, data, 0)
        for topic in sorted(held, key=lambda topic: topic != STATIC_TRANSFORMS):
            yield from (message._replace(received_ns=start_ns) for message in held[topic].values())

    def _reduced(self, messages: Iterator[Message]) -> Iterator[Message]:
        """A stream's `store` holds here as in recording, so that the two give the same images."""
        reducers = {
            channel.topic: Reducer(channel, stream.store)
            for channel in channels(self.rig)
            if (stream := self.rig.streams.get(channel.name)) and stream.store != Reduction()
        }
        for message in messages:
            reducer = reducers.get(message.topic)
            if kept := reducer.reduce(message) if reducer else message:
                yield kept
