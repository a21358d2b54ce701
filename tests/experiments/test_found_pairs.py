"""`nested-vae` without labels, and with test rows of new groups or domains."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nested_vae_jax import NestedVAE

RNG = np.random.default_rng(0)
KIND, BATCH, DONOR = np.arange(600) % 4, np.arange(600) // 200, RNG.integers(2, size=600)
X = 2 * RNG.normal(size=(4, 20))[KIND] + RNG.normal(size=(3, 20))[BATCH] + RNG.normal(size=(600, 20))
CUSTOM = "nested-vae --experiment=custom --seeds=1 --methods=pca"


def test_the_linear_control_is_scored_but_never_chosen(shell):
    np.savez("d.npz", x=X, batch=BATCH, donor=DONOR)
    means = shell(f"{CUSTOM} --data=d.npz --domain=batch,donor").means()
    assert means["linear", "mixing"] > means["pca", "mixing"] + 0.1
    assert [path.name for path in Path("run/models").glob("*.npz")] == ["pca.npz"]
    assert "mutual nearest neighbours" in Path("run/summary.md").read_text("utf-8")


def test_empty_cells_and_a_marker_both_mean_unlabelled(shell):
    table, known = pd.DataFrame(X).add_prefix("x_").assign(batch=BATCH), np.arange(600) % 3 == 0
    table.assign(type=np.where(known, KIND.astype(str), "")).to_csv("empty.csv", index=False)
    table.assign(type=np.where(known, KIND, -1)).to_csv("marked.csv", index=False)
    command = f"{CUSTOM} --group=type --domain=batch"
    assert "400 rows of 'type' count as unlabelled" in shell(f"{command} --data=empty.csv").err
    shell(f"{command} --data=marked.csv --unlabelled=-1 --workdir=marked")
    pd.testing.assert_series_equal(shell.results("marked"), shell.results())
    assert shell.means()["linear", "group_f1"] > 0.95
    shell.refused(f"{command} --data=marked.csv --workdir=unclear", "--unlabelled=-1", "--unlabelled=none")


def test_a_new_domain_does_not_read_as_forgotten(shell):
    x = np.c_[KIND, 10 * BATCH] + 0.1 * RNG.normal(size=(600, 2))
    np.savez("d.npz", x=x, kind=KIND, site=BATCH, part=np.where(BATCH == 2, "test", "train"))
    means = shell(f"{CUSTOM} --data=d.npz --group=kind --domain=site --split=part").means()
    assert means["pca", "domain_f1"] > 0.99
    assert means["pca", "mixing"] < 0.05


def test_new_groups_are_scored_by_matching(shell):
    person = np.arange(120) // 6
    x = RNG.normal(size=(20, 4))[person] + 0.01 * RNG.normal(size=(120, 4))
    np.savez("d.npz", x=x, person=person, part=np.repeat(["train", "valid", "test"], [14, 3, 3])[person])
    means = shell(f"{CUSTOM} --data=d.npz --group=person --split=part").means()["pca"]
    assert "group_f1" not in means
    assert means.verification_auc == means.retrieval_accuracy == 1


@pytest.mark.slow
def test_true_pairs_train_a_pilot_and_evaluate_the_same_from_the_checkpoints(shell):
    shared = np.tile(RNG.normal(size=(150, 3)), (2, 1))
    np.savez("d.npz", x=np.c_[shared, 3 * RNG.normal(size=(300, 3))], pair=np.arange(300) % 150)
    flags = "--data=d.npz --group=pair --methods=nested_vae_plus --epochs=2 --hidden=4"
    before = shell(f"{CUSTOM} {flags}").results()
    assert shell.means()["nested_vae_plus", "retrieval_accuracy"] > 0.95
    pd.testing.assert_series_equal(shell("nested-vae --mode=eval").results(), before)


def test_with_anndata_an_h5ad_file_is_read_and_its_genes_go_by_name(shell):
    types = pd.Categorical(np.where(np.arange(600) % 3, None, KIND.astype(str)))
    obs = pd.DataFrame({"type": types, "batch": BATCH}, index=[f"c{i}" for i in range(600)])
    cells = anndata.AnnData(sparse.csr_matrix(X), obs, pd.DataFrame(index=[f"g{i}" for i in range(20)]))
    cells.write_h5ad("cells.h5ad"), cells[:, ::-1].copy().write_h5ad("reversed.h5ad")
    shell(f"{CUSTOM} --data=cells.h5ad --group=type --domain=batch --methods=linear")
    assert shell.means()["linear", "mixing"] > 0.8
    shell("nested-vae --mode=predict --data=reversed.h5ad --output=codes.csv")
    codes = pd.read_csv("codes.csv", index_col="id")
    assert list(codes.index) == list(obs.index)
    np.testing.assert_allclose(codes, NestedVAE.load("run/models/linear.npz").transform(cells), atol=1e-4)
    with h5py.File("reversed.h5ad", "a") as file:
        del file["X"]
        file["X"] = h5py.ExternalLink("cells.h5ad", "X")
    shell.refused("nested-vae --mode=predict --data=reversed.h5ad --output=other.csv", "is a link")


def test_the_exported_method_is_the_one_that_also_forgets(shell):
    """One site sees more of the ill, so a code that keeps the site tells the illness better."""
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=800)
    ill = (rng.random(800) < np.where(site, 0.8, 0.2)).astype(int)
    x = rng.normal(size=(800, 12)) + np.outer(ill, [0.7] * 3 + [0] * 9) + np.outer(site, [0] * 9 + [3] * 3)
    np.savez("d.npz", x=x, ill=ill, site=site)
    means = shell(f"{CUSTOM},linear --data=d.npz --group=ill --domain=site").means()
    assert means["pca", "valid_group_f1"] > means["linear", "valid_group_f1"]
    assert means["pca", "valid_overall"] < 0.05 < means["linear", "valid_overall"]
    assert "linear is best at keeping the groups while forgetting the domains" in shell.out
    assert "from linear" in shell("nested-vae --mode=predict --data=d.npz --output=codes.csv").out


def test_corrected_columns_keep_a_covariate_and_equal_the_estimators(shell):
    age = 30 + 15 * BATCH + RNG.normal(0, 8, 600)
    table = pd.DataFrame(X + 0.1 * age[:, None]).add_prefix("x_").assign(site=BATCH, age=age)
    table.to_csv("d.csv", index=False), table.drop(columns=["site", "age"]).to_csv("bare.csv", index=False)
    shell(f"{CUSTOM},nested_vae_plus --data=d.csv --domain=site --keep=age")
    assert "That code comes from a linear map" in shell.out
    assert f"survive at a rate of {shell.means()['nested_vae_plus', 'neighbours_kept']:.3f}" in shell.out
    assert "The control pca keeps more" in shell.out
    columns = table.filter(like="x_")
    expected = NestedVAE(random_state=0).fit(columns, domains=BATCH, keep=age).correct(columns, domains=BATCH)
    shell("nested-vae --mode=predict --data=d.csv --corrected --output=out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv").drop(columns="id"), expected, atol=1e-3)
    shell("nested-vae --mode=predict --data=bare.csv --corrected --output=out.h5ad")
    assert np.isclose(anndata.read_h5ad("out.h5ad").X, expected, atol=1e-3).mean() > 0.95
    shell.refused(
        "nested-vae --mode=predict --data=d.csv --corrected --methods=pca --output=o.csv", "--corrected"
    )


def test_counts_go_in_and_an_h5ad_file_comes_out_with_a_new_batch_mapped(shell):
    obs = pd.DataFrame({"batch": np.array(list("abc"))[BATCH]}, index=[f"c{i}" for i in range(600)])
    cells = anndata.AnnData(
        RNG.poisson(np.exp(2 + X / 4)), obs, pd.DataFrame(index=[f"g{i}" for i in range(20)])
    )
    cells[:400].copy().write_h5ad("old.h5ad"), (new := cells[400:, 1:].copy()).write_h5ad("new.h5ad")
    shell(f"{CUSTOM} --methods=nested_vae_plus --data=old.h5ad --domain=batch")
    assert (
        "domains are new"
        in shell("nested-vae --mode=predict --data=new.h5ad --corrected --output=o.h5ad").err
    )
    with pytest.warns(UserWarning, match="lacks 1 of|empty cells"):
        model = NestedVAE.load("run/models/nested_vae_plus.npz").add_domains(new, domains="batch")
        codes, corrected = model.transform(new, domains="batch"), model.correct(new, domains="batch")
    found = anndata.read_h5ad("o.h5ad")
    assert found.obs_names.equals(new.obs_names) and found.X.max() < 10
    np.testing.assert_allclose(found.X, corrected.X, atol=1e-4)
    np.testing.assert_allclose(found.obsm["X_nested"], codes, atol=1e-4)
