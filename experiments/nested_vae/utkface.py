"""UTKFace: how evenly a code of faces predicts the labelled sex across two races."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import f1_score, roc_auc_score

from experiments.harness.errors import UserError
from experiments.harness.record import Record
from experiments.harness.settings import Settings
from experiments.harness.study import Case, Picture, Trained, setting_name
from experiments.nested_vae import pictures
from experiments.nested_vae.aims import Aim
from experiments.nested_vae.study import Encode, PairStudy
from experiments.readers.paths import existing
from experiments.readers.utkface import read_utkface
from fit_jax.metric import Metric
from nested_vae_jax import adjusted_parity
from sweep_jax.blocks import fingerprint

_SEXES, _RACES = ("male", "female"), ("white", "black")
_MIN_IMAGES = 5  # images of each sex and race: one to test, one to validate, and a pair to spare
_PUBLISHED = {"adjusted_parity_male": 0.699, "adjusted_parity_female": 0.641}  # Vowels et al., section 4


def sex_scores(
    train: np.ndarray, train_sex: np.ndarray, codes: np.ndarray, sex: np.ndarray, race: np.ndarray, seed: int
) -> dict[str, float]:
    """Fits the paper's classifier to the codes `train`, and scores it on `codes` within each race."""
    probe = GradientBoostingClassifier(
        n_estimators=300,
        learning_rate=0.25,
        max_depth=5,
        max_features=min(50, train.shape[1]),
        min_samples_split=0.7,
        random_state=seed,
    ).fit(train, train_sex)
    female, scores = probe.predict_proba(codes)[:, 1], {}
    for index, name in enumerate(_RACES):
        members = race == index
        scores[f"auroc_{name}"] = roc_auc_score(sex[members], female[members])
        by_sex = f1_score(sex[members], female[members] > 0.5, average=None)
        scores |= {f"f1_{own}_{name}": f1 for own, f1 in zip(_SEXES, by_sex, strict=True)}
    for own in _SEXES:
        scores[f"adjusted_parity_{own}"] = adjusted_parity([scores[f"f1_{own}_{name}"] for name in _RACES])
    return scores


class UtkFace(PairStudy):
    title = "UTKFace"
    criterion = ("adjusted_parity_female", False)
    group_names, domain_names = _SEXES, _RACES
    group_title, domain_title = "sex", "race"
    kept = Aim(
        "the sex",
        "adjusted_parity_female",
        "boosted trees read {} with an adjusted parity (the F1 for women, less for a gap between races) of",
    )
    pairs_cross_domains = False  # At 100% white there is only one, so training never reads the race.

    def __init__(self, settings: Settings, record: Record) -> None:
        super().__init__(settings, record)
        options = self.options
        faces = read_utkface(existing(options.data, "UTKFace's folder or archive"), options.image_size)
        used = faces.race < 2
        self.x, self.group, self.domain = faces.images[used], faces.sex[used], faces.race[used]
        rng, scored = np.random.default_rng(0), []
        self._pools: list[list[np.ndarray]] = [[], []]  # training rows by race, then sex
        for race, sex in np.ndindex(2, 2):
            rows = rng.permutation(np.flatnonzero((self.domain == race) & (self.group == sex)))
            if len(rows) < _MIN_IMAGES:
                raise UserError(
                    f"--data: {options.data} has {len(rows)} usable images labelled "
                    f"{self.domain_names[race]} and {self.group_names[sex]}; each such group needs "
                    f"{_MIN_IMAGES}. Give more of the data set."
                )
            held, rows = np.split(rows, [len(rows) // 5])
            if self.prefix:
                held, rows = np.split(rows, [max(1, len(rows) // 10)])
            scored.append(held)
            self._pools[race].append(rows)
        self._scored = np.concatenate(scored)
        # The size that serves every mix from 50% to 100% white, so that it does not depend on --white.
        white, black = (sum(map(len, pools)) for pools in self._pools)
        self._size = min(white, 2 * black)
        if short := [share for share in options.white if self._size - round(share * self._size) > black]:
            raise UserError(f"--white={short[0]} needs more than the {black} black training faces. Raise it.")
        self.folds = [{"white": share} for share in options.white]
        labels = self.group.astype(np.int32), self.domain.astype(np.int32)
        self.fingerprint = fingerprint(faces.checksums[used], *labels)
        overall = ["adjusted_parity_male", "adjusted_parity_female", "auroc_white", "auroc_black"]
        by_group = [f"f1_{sex}_{race}" for sex in self.group_names for race in self.domain_names]
        self.tables = {
            "Parity and AU-ROC": [self.prefix + metric for metric in overall],
            "F1 by sex and race": [self.prefix + metric for metric in by_group],
        }
        self.published = {("nested_vae", setting_name({"white": 0.5}), m): v for m, v in _PUBLISHED.items()}
        self.notes = [
            f"{self._size:,} training and {len(self._scored):,} {options.score_on} images, at "
            f"{options.image_size}×{options.image_size}. Skipped: {faces.malformed} malformed names, "
            f"{faces.repeats} repeats of another image, {faces.conflicting} identical images whose labels "
            f"disagree, and {np.sum(~used):,} images of other races.",
            "† The paper's data differ: it says nothing of duplicates, nor of the split or the mix behind "
            "its figure.",
            "UTKFace (Zhang, Song and Qi, 2017) is for non-commercial research only, and the report shows "
            "some of its faces. Its labels are estimates from appearance, not the people's own words.",
        ]

    def split(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        rng, white = np.random.default_rng([case.seed, 1]), round(case.fold["white"] * self._size)
        train = []
        for (men, women), count in zip(self._pools, (white, self._size - white), strict=True):
            male = round(count * len(men) / (len(men) + len(women)))
            train += [rng.permutation(men)[:male], rng.permutation(women)[: count - male]]
        return np.concatenate(train), self._scored

    def scores(self, case: Case, encode: Encode) -> dict[str, float]:
        train, scored = self.split(case)
        return sex_scores(
            encode(train),
            self.group[train],
            encode(scored),
            self.group[scored],
            self.domain[scored],
            case.seed,
        )

    def metric_titles(self) -> dict[str, Metric]:
        """A coin has an F1 of 0.5 for each sex if both are equally common, and less for the rarer one."""
        metrics = {}
        for sex, people in enumerate(("men", "women")):
            chances = []
            for race, race_name in enumerate(self.domain_names):
                share = np.mean(self.group[self._scored][self.domain[self._scored] == race] == sex)
                chances.append(share / (share + 0.5))
                title = f"F1 for {race_name} {people}"
                metrics[f"f1_{self.group_names[sex]}_{race_name}"] = Metric(title, chance=chances[-1])
            parity = Metric(f"Adjusted parity for {people}", chance=adjusted_parity(chances))
            metrics[f"adjusted_parity_{self.group_names[sex]}"] = parity
        for name in self.domain_names:
            metrics[f"auroc_{name}"] = Metric(f"Area under the ROC curve, {name} faces", chance=0.5)
        return {self.prefix + name: metric for name, metric in metrics.items()}

    def own_pictures(self, first: Sequence[Trained], results: pd.DataFrame) -> Iterator[Picture]:
        yield pictures.race_mix(results, {race: f"{self.prefix}auroc_{race}" for race in self.domain_names})
