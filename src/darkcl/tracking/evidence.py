"""What each track has shown since its start: whether it is a real object, and of which class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from darkcl.tracking.appearance import APPEARANCE_LENGTH
from darkcl.tracking.config import TrackerConfig
from darkcl.tracking.table import Float64Array, IdTable, Indices, Mask, widen_columns
from darkcl.tracking.tracks import OnlineUpdate
from darkcl.tracking.window import Window

_PERSON_NAMES = ("person", "pedestrian", "rider")
_TWO_WHEELER_NAMES = ("bicycle", "motorcycle", "motorbike")
_HEAVY_NAMES = ("truck", "bus", "trailer")
_VOTE_DECAY = 0.5  # per block of frames


class ClassKinds(NamedTuple):
    """The roles that some classes have in the rules, by class id or by track."""

    is_person: Mask
    is_two_wheeler: Mask
    is_heavy: Mask
    is_car: Mask
    is_bus: Mask
    is_truck: Mask
    may_be_van: Mask  # `truck`, unless the model has a class for vans

    @classmethod
    def from_names(cls, names: Sequence[str], class_count: int) -> Self:
        padded_names = [name.lower() for name in names[:class_count]]
        padded_names += [""] * (class_count - len(padded_names))
        van_names = () if "van" in padded_names else ("truck",)
        roles = (
            _PERSON_NAMES,
            _TWO_WHEELER_NAMES,
            _HEAVY_NAMES,
            ("car",),
            ("bus",),
            ("truck",),
            van_names,
        )
        return cls(*np.array([[name in role for name in padded_names] for role in roles], np.bool_))

    @property
    def is_narrow(self) -> Mask:
        return self.is_person | self.is_two_wheeler

    def select_rows(self, class_id: Indices) -> Self:
        return type(self)(*(column[class_id] for column in self))


@dataclass(eq=False, kw_only=True)
class Evidence(IdTable):
    """Totals over each track's hits.

    A parameter `owners` holds, for each track, the row of the track that represents its object.
    """

    hit_count: Float64Array
    seconds: Float64Array  # that the hits represent
    score_seconds: Float64Array  # the scores, integrated over those seconds
    best_score: Float64Array
    class_votes: Float64Array  # (tracks, classes)
    recent_votes: Float64Array  # decaying, as a track may move from one part to another
    inherited_votes: Float64Array  # of the removed tracks of the same object
    appearance: Float64Array  # at the last hit

    @classmethod
    def from_ids(cls, ids: Indices, class_count: int) -> Self:
        count = len(ids)
        return cls(
            id=ids,
            hit_count=np.zeros(count),
            seconds=np.zeros(count),
            score_seconds=np.zeros(count),
            best_score=np.zeros(count),
            class_votes=np.zeros((count, class_count)),
            recent_votes=np.zeros((count, class_count)),
            inherited_votes=np.zeros((count, class_count)),
            appearance=np.full((count, APPEARANCE_LENGTH), np.nan),
        )

    @property
    def total_votes(self) -> Float64Array:
        return self.class_votes + self.inherited_votes

    def add_frames(self, updates: Sequence[OnlineUpdate], window: Window) -> None:
        """Add the hits of `updates`, which are the last frames of `window`."""
        frames = slice(-len(updates), None)
        scores, seconds = np.fmax(window.scores[:, frames], 0), window.frames.seconds[frames]
        self.seconds += (window.is_visible[:, frames] * seconds).sum(axis=1)
        self.score_seconds += (scores * seconds).sum(axis=1)
        np.maximum(self.best_score, scores.max(axis=1), out=self.best_score)

        class_count = updates[-1].active.class_votes.shape[1]
        self.class_votes = widen_columns(self.class_votes, class_count)
        self.inherited_votes = widen_columns(self.inherited_votes, class_count)
        old_votes = self.class_votes.copy()
        for tracks in (*(update.ended for update in updates if update.ended), updates[-1].active):
            rows = self.find_rows(tracks.id)
            self.class_votes[rows] = widen_columns(tracks.class_votes, class_count)
            self.appearance[rows], self.hit_count[rows] = tracks.appearance, tracks.hit_count
        self.recent_votes = _VOTE_DECAY * widen_columns(self.recent_votes, class_count)
        self.recent_votes += self.class_votes - old_votes

    def transfer_totals(self, rows: Indices, target_rows: Indices) -> None:
        """Add the totals at `rows`, which are about to be removed, to those at `target_rows`."""
        for column in self.seconds, self.score_seconds:
            np.add.at(column, target_rows, column[rows])
        np.maximum.at(self.best_score, target_rows, self.best_score[rows])
        np.add.at(self.inherited_votes, target_rows, self.total_votes[rows])

    def find_real_objects(
        self,
        objects: Window,
        owners: Indices,
        threshold: float,
        min_hits: int,
        config: TrackerConfig,
    ) -> Mask:
        """Return which tracks own an object with enough evidence. `objects` has their scores."""
        reaches_threshold = self.best_score >= np.float32(threshold)
        is_real: Mask = _sum_by_owner(owners, reaches_threshold) > 0
        is_real &= _sum_by_owner(owners, self.hit_count) >= min_hits
        # A sum over the whole track would also accept a false box that flickers for long enough.
        min_score = min(config.min_sustained_score, threshold)
        is_real &= objects.compute_sustained_scores(config.sustained_seconds) >= min_score
        return is_real

    def compute_confidence(self, owners: Indices, config: TrackerConfig) -> Float64Array:
        """Return the mean score of each owner's object, lowered if it was seen only briefly."""
        seconds = _sum_by_owner(owners, self.seconds) + config.confidence_seconds
        return (_sum_by_owner(owners, self.score_seconds) / seconds).clip(0, 1)

    def classify_objects(
        self, owners: Indices, has_vote: Mask, kinds: ClassKinds, config: TrackerConfig
    ) -> Indices:
        """Return the class of each owner's object, by the votes of the tracks in `has_vote`."""
        votes = self.total_votes * has_vote[:, None]
        members = (owners != np.arange(len(owners))).nonzero()[0]
        np.add.at(votes, owners[members], votes[members])
        # A detector sees a rider more easily than the vehicle below, so that needs fewer votes. It
        # needs a track of its own, though: one box that has both classes may be a pedestrian's.
        vehicle_votes = np.zeros(len(self))
        for track_votes in self.class_votes, self.inherited_votes:
            is_two_wheeler = kinds.is_two_wheeler[track_votes.argmax(axis=1)]
            vehicle_votes += _sum_by_owner(owners, track_votes.max(axis=1) * is_two_wheeler)
        person_votes = votes[:, kinds.is_person].sum(axis=1)
        is_rider = vehicle_votes > config.min_rider_vote_ratio * person_votes
        votes[is_rider] *= ~kinds.is_person
        # A detector often calls a van a truck, but rarely calls a whole truck a car. In an object
        # of several tracks, the votes for `car` may be those of a cab.
        car_votes = self.class_votes[:, kinds.is_car].sum(axis=1)
        is_van = car_votes > config.min_van_vote_ratio * votes[:, kinds.may_be_van].sum(axis=1)
        is_van[owners[members]] = False
        is_van &= kinds.may_be_van[votes.argmax(axis=1)]
        votes[is_van] *= kinds.is_car
        # Trucks are more common than buses, so a tie must not depend on which frames were used.
        truck_votes = votes[:, kinds.is_truck].sum(axis=1)
        is_truck = votes[:, kinds.is_bus].sum(axis=1) < config.min_bus_vote_ratio * truck_votes
        votes[is_truck] *= ~kinds.is_bus
        class_id: Indices = votes.argmax(axis=1)
        return class_id


def _sum_by_owner(owners: Indices, values: Float64Array | Mask) -> Float64Array:
    return np.bincount(owners, values, len(owners)).astype(np.float64)
