"""Keys from a browser: what counts, and what stops the arm."""

from hypothesis import given
from hypothesis import strategies as st

from vitac_ros.tab_keys import FRESH_S, SILENT_S, TabKeys, Word


class Desk:
    def __init__(self):
        self.notes, self.now_s, self.may_move = [], 100.0, False
        self.keys = TabKeys("sfd", "ehi ", "i", self.notes.append, leeway=1.0)

    def ticket(self):
        self.now_s += 0.01
        return self.keys.ticket(self.now_s)

    def hear(self, *words, after_s=0.01):
        self.now_s += after_s
        return self.keys.pressed(list(words), self.may_move, self.now_s)

    def press(self, key, tab="a", after_s=0.01):
        return self.hear(Word(tab=tab, ticket=self.ticket(), key=key), after_s=after_s)

    def enable(self):
        assert self.press("e") == "e"
        self.may_move = True
        return self


def test_only_a_stop_counts_when_late_or_without_a_ticket():
    for key in "ehi sd":
        assert Desk().press(key) == key
        assert Desk().press(key, after_s=FRESH_S + 0.01) == ""
        assert Desk().hear(Word(tab="a", ticket=Desk().ticket(), key=key)) == ""
    assert Desk().hear(Word(tab="a", key="x"), after_s=1000) == "x"


def test_a_tab_cannot_quit_or_send_two_keys_as_one():
    assert [Desk().press(key) for key in ("q", "\x04", "eh", "")] == [""] * 4


def test_a_press_that_comes_again_counts_once():
    desk = Desk()
    label = Word(tab="a", ticket=desk.ticket(), key="d")
    assert (
        desk.hear(label) + desk.press("s") + desk.hear(label.model_copy(update={"tab": "b"}))
        == "ds"
    )


def test_a_click_made_before_a_stop_was_shown_does_not_undo_it():
    desk = Desk()
    click = Word(tab="a", ticket=desk.ticket(), key="e")
    assert desk.press("x", tab="b") + desk.hear(click) == "x"
    assert desk.press("e", after_s=0.3) + desk.press("s") + desk.press("e") == "se"


def test_a_pedal_that_repeats_its_key_does_not_enable_again_after_a_stop():
    desk = Desk().enable()
    held = [desk.press("e") for _ in range(50)] + [desk.press("x", tab="b")]
    assert "".join(held + [desk.press("e") for _ in range(200)]) == "x"
    assert "".join(desk.press("i") for _ in range(3)) == "iii"


def test_the_arm_stops_when_its_tab_leaves_or_stops_being_drawn():
    desk = Desk().enable()
    assert desk.hear(Word(tab="b", left=True)) == ""
    assert desk.hear(Word(tab="a", left=True)) == "x"

    desk = Desk().enable()
    assert "".join(desk.press("", after_s=0.3) for _ in range(10)) == ""
    stuck = Word(tab="a", ticket=desk.ticket())
    # Neither another tab, nor old word that a link had held up, keeps it going.
    heard = [desk.hear(stuck, Word(tab="b", ticket=desk.ticket()), after_s=0.29) for _ in range(5)]
    assert heard == ["", "", "", "x", ""]


def test_a_tab_that_closes_before_its_enabling_shows_stops_it_all_the_same():
    desk = Desk()
    assert desk.press("e") + desk.hear(Word(tab="a", left=True)) == "ex"


def test_a_tab_that_only_labels_may_close_under_an_arm_that_the_terminal_enabled():
    desk = Desk()
    desk.may_move = True
    assert desk.press("s") + desk.hear(Word(tab="a", left=True), after_s=10) == "s"


def test_one_tab_moves_the_arm_and_any_stops_it():
    desk = Desk().enable()
    assert "".join(desk.press(key, tab="b") for key in "hi fx") == "fx"
    assert "another tab has the arm" in desk.notes[0]
    assert desk.press("e", tab="b") == "e"


def test_an_enabling_that_is_slow_to_be_answered_still_has_its_tab():
    desk = Desk().enable()
    assert "".join(desk.press("", after_s=0.3) for _ in range(10)) == ""
    desk.may_move = False  # between the reply and the gate's next word
    assert desk.press("") + desk.hear(Word(tab="a", left=True)) == "x"


def test_a_refused_enabling_leaves_no_tab_in_charge():
    desk = Desk()
    desk.press("e")
    assert "".join(desk.press("", after_s=0.3) for _ in range(5)) == ""
    assert desk.press("h", tab="b") == "h"


EVENTS = st.tuples(
    st.sampled_from("ab"),
    st.sampled_from(["", *"ehi xs"]),
    st.integers(0, 5),
    st.sampled_from([0.01, 0.2, 0.4, 1.5]),
)


@given(st.lists(EVENTS, max_size=30))
def test_motion_always_rests_on_a_fresh_ticket_and_a_live_tab(events):
    desk, issued, stopped_s, seen_s, mover = Desk(), [], 0.0, {}, None
    for tab, key, tickets_old, after_s in events:
        issued.insert(0, (desk.ticket(), desk.now_s))
        ticket, issued_s = issued[min(tickets_old, len(issued) - 1)]
        counted = desk.hear(Word(tab=tab, ticket=ticket, key=key), after_s=after_s)
        seen_s[tab] = max(issued_s, seen_s.get(tab, 0.0))
        assert key != "x" or "x" in counted
        if set(counted) & set("ehi "):
            assert (
                desk.now_s - issued_s <= FRESH_S and issued_s > stopped_s and mover in (None, tab)
            )
            mover, desk.may_move = tab, True
        if "x" in counted:
            mover, desk.may_move, stopped_s = None, False, desk.now_s
        assert not mover or desk.now_s - seen_s[mover] <= SILENT_S
