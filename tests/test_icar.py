"""The intrinsic autoregression and its sparse factor, against dense linear algebra."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial import KDTree

import jaxsurv as js
from jaxsurv.numerics import icar as icar_module
from jaxsurv.numerics.dissection import SparseRoot, dissect, factor_size
from jaxsurv.numerics.icar import Icar


@st.composite
def graphs(draw):
    """Maps with islands and several components, some with long links or a hub."""
    regions, random = draw(st.integers(2, 130)), np.random.default_rng(draw(st.integers(0, 999)))
    near = KDTree(random.random((regions, 2))).query_pairs(draw(st.floats(0.5, 2)) / regions**0.5)
    far = {tuple(sorted(random.choice(regions, 2, False))) for _ in range(draw(st.sampled_from([0, 30])))}
    hub = {(0, k) for k in range(1, regions if draw(st.integers(0, 5)) == 0 else 0)}
    return regions, np.array(sorted(near | far | hub), int).reshape(-1, 2)


@settings(max_examples=30)
@given(graphs(), st.booleans())
def test_the_covariance_is_each_components_scaled_pseudoinverse(graph, scale):
    expected, icar = oracles.icar_covariance(*graph, scale), Icar.of(*graph, scale)
    root = icar.root()
    assert_allclose(root @ root.T, expected, atol=1e-8)
    assert_allclose(icar.variances(), np.diag(expected), atol=1e-8)
    assert_allclose(root.T @ icar.precision @ root, np.eye(icar.rank), atol=1e-8)


@settings(max_examples=30)
@given(graphs())
def test_the_sparse_root_inverts_a_precision(graph):
    regions = graph[0]
    own = np.random.default_rng(0).lognormal(0, 3, regions)
    precision = sparse.csr_array(Icar.of(*graph, False).precision + sparse.diags_array(own))
    root = SparseRoot.of(precision, dissect(precision))
    dense, expected = root.forward(np.eye(regions)), np.linalg.inv(precision.toarray())
    assert_allclose(dense @ dense.T, expected, rtol=1e-7, atol=1e-10)
    assert_allclose(root.backward(np.eye(regions)), dense.T, rtol=1e-7, atol=1e-10)
    assert_allclose(root.variances(), np.diag(expected), rtol=1e-7)


def test_a_maps_factor_grows_about_as_its_regions_do():
    small, large = (Icar.of(side**2, oracles.lattice(side), False).stages for side in (30, 90))
    assert factor_size(large) < 9 * 2.5 * factor_size(small)
    assert len(large) <= 12


def test_a_graph_with_too_large_a_factor_is_refused(monkeypatch):
    monkeypatch.setattr(icar_module, "LARGEST_FACTOR", 1e5)
    Icar.of(225, oracles.lattice(15), True)
    with pytest.raises(js.InputError, match=r"400 regions.*Merge regions"):
        Icar.of(400, np.transpose(np.triu_indices(400, 1)), True)
