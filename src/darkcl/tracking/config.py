"""The tracker's thresholds."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """Distances and radii are in box sizes. An `_intervals` value counts median frame intervals."""

    # Detections
    low_score_ratio: float = 0.4  # the low score threshold over the high one
    max_detection_count: int = 3000  # per frame; association is quadratic in it
    min_box_side_pixels: float = 1.0
    min_cross_class_iou: float = 0.55  # above which boxes of two classes are one object

    # The frame interval
    interval_window: int = 7  # the number of frame steps of which it is the median
    # From this interval on, the nearest box may be the following vehicle.
    min_aliasing_seconds: float = 0.22
    interval_tolerance: float = 1.5  # A step of up to this many intervals skips no frame.

    # Association by IoU
    min_high_score_iou: float = 0.2
    min_low_score_iou: float = 0.4
    min_certain_iou: float = 0.5  # above which an uncontested pair needs no further check
    min_score_ratio: float = 0.5  # Below this part of a track's mean score, a box is a low one.
    mean_score_seconds: float = 0.3  # the time constant of that mean
    min_class_affinity: float = 0.3  # added to the share of a box's class in a track's votes
    max_reversal: float = 0.5  # of an uncertain box, against the track's direction of travel
    max_reversal_score_ratio: float = 0.8  # A box with a higher score may show a real turn.

    # Association by distance
    min_gating_radius: float = 0.5
    max_gating_radius: float = 3.5
    max_lost_gating_seconds: float = 0.5  # The radius grows by a box size per second, this long.
    gating_radius_per_travel: float = 0.5  # per box size of predicted motion
    max_speed: float = 8.0  # box sizes per second, for a track with one hit
    exit_gating_radius: float = 0.6  # at a low frame rate, for a prediction outside the frame

    # Association over three frames
    min_velocity_hits: int = 3  # from which a track's prediction reserves a box
    min_reserving_iou: float = 0.5
    min_isolated_score: float = 0.5  # An unmatched box below it is probably a false positive.

    # Confirmation. A hit's evidence is 0 at the threshold and 1 at a score of 1.
    min_hits: int = 3
    min_hits_at_long_interval: int = 2
    long_interval_seconds: float = 0.399
    min_evidence: float = 2.0
    min_returned_evidence: float = 4.5  # from which a track is established, and is returned
    evidence_per_hit: float = 0.15  # added for every high-score box
    evidence_seconds: float = 0.1  # At a longer frame interval, a hit weighs more.
    min_covered_fraction: float = 0.45  # of a box that is inside an established track
    covered_evidence_weight: float = 0.02

    # The maximum age: how long a lost track is kept. It grows with the hit count.
    age_seconds_per_hit: float = 0.2
    age_intervals_per_hit: float = 2.0
    min_age_seconds: float = 0.45
    min_age_intervals: float = 2.5
    max_moving_age_seconds: float = 2.0
    max_stationary_age_seconds: float = 6.0
    max_stationary_travel: float = 0.5  # from the last box to the predicted one

    # Class votes: a box's weight is its score and its area, each to a power.
    vote_score_exponent: float = 2.0
    vote_area_exponent: float = 0.5
    min_rider_vote_ratio: float = 0.15  # two-wheeler over person votes, from which it is no person
    min_van_vote_ratio: float = 0.1  # car over truck votes, from which it is a car
    min_bus_vote_ratio: float = 1.1  # bus over truck votes, from which it is a bus

    # Appearance. A distance of 1 is the range of luma.
    appearance_seconds: float = 0.19  # between two samples of a track's color
    appearance_scale: float = 0.15  # the distance that halves an affinity
    min_lost_similarity: float = 0.3  # of that factor, for a lost track to continue

    # The lookahead
    lookahead_seconds: float = 3.0
    block_seconds: float = 1.0  # Frames are decided in blocks, which adds to the delay.
    history_seconds: float = 2.0  # of emitted frames, which decisions still use

    # Real objects
    max_hit_seconds: float = 1.0  # that one hit represents
    min_sustained_score: float = 0.15  # its mean, with misses, over its best period
    sustained_seconds: float = 1.0  # that period
    confidence_seconds: float = 0.3  # An object seen this long has half its mean score.

    # Parts. Coverage is the intersection over the smaller box.
    min_merged_score_seconds: float = 0.05  # the integral of a track's scores over time
    max_merged_track_count: int = 600  # The strongest are compared; the time is quadratic in it.
    min_part_fraction: float = 0.6  # of the common time, in which two tracks look like one object
    max_split_fraction: float = 0.3  # below which they are two objects again
    min_separate_gap: float = 0.1  # between two boxes that are apart
    min_separate_seconds: float = 0.3  # apart, after which two tracks never merge
    min_part_coverage: float = 0.1  # of a box with a much lower score
    part_coverage_per_score_ratio: float = 0.7  # added in full if the scores are equal
    temporary_part_coverage: float = 0.4  # suffices for a track that its host outlasts
    min_outlasting_seconds: float = 0.5
    min_narrow_part_coverage: float = 0.6  # among pedestrians and two-wheelers
    # An inner box of another kind or size is an object in front, unless it is weak or a duplicate.
    min_part_area_ratio: float = 0.25
    max_inner_score_ratio: float = 0.5
    min_duplicate_iou: float = 0.4
    heavy_rank_factor: float = 2.5  # prefers a truck or a bus as the host of parts
    min_union_strength: float = 0.3  # over that of the strongest part, to extend the object's box

    # Riders and trailers
    max_rider_offset: float = 0.5  # horizontal
    max_trailer_offset: float = 0.4  # across the direction of travel
    min_common_travel: float = 1.5  # of a vehicle and its trailer or passenger
    max_light_trailer_ratio: float = 2.5  # its area over that of the towing vehicle

    # An object that is lost for good follows its prediction for a moment.
    min_lost_seconds: float = 1.0
    coasting_seconds: float = 0.25
    min_coasting_score: float = 0.5
    min_coasting_travel: float = 0.6
    coasting_history_seconds: float = 0.75  # before the loss, in which it must travel that far

    # Fragments
    max_link_seconds: float = 2.0
    link_seconds_per_evidence: float = 10.0  # per score-second of the weaker track
    max_link_distance: float = 5.0
    velocity_seconds: float = 0.6  # of hits, to which a velocity is fitted
    link_radius: float = 0.5  # around the extrapolated position
    link_radius_per_travel: float = 0.3
    link_radius_per_second: float = 0.2
    link_speed_tolerance: float = 1.0  # box sizes per second, besides the speed itself
    link_appearance_scale: float = 0.25  # the distance that rules a link out

    def get_min_hits(self, interval: float) -> int:
        """Return the number of hits that confirm a track, at a frame interval in seconds."""
        is_long = interval >= self.long_interval_seconds
        return self.min_hits_at_long_interval if is_long else self.min_hits
