"""Stan's functions, against stanli where it is installed, and in loops against one call at a time."""
# ruff: noqa: E501

import numpy as np
import pytest
from scipy import linalg, special, stats

import conjugo as cj
from benchmarks.programs import densities
from conjugo import ir
from conjugo.stan.program import Reading
from support.stan_programs import log_density, quantity

# a and b are real, u is a probability and n an int. v, w and r have size 3, and S is positive definite.
SCALARS = """
exp(a) + expm1(b) + exp2(a) + log(u) + log1p(u) + log1m(u) + log2(u) + log10(u) + log1p_exp(a) + log1m_exp(-u)
sqrt(u) + cbrt(a) + square(a) + inv(b) + inv_sqrt(u) + inv_square(a) + abs(a) + sqrt(exp(v))[2]
floor(3 * a) + 2 * ceil(3 * b) + 4 * round(3 * a) + 8 * trunc(3 * b) + step(a) + round(2.5)
sin(a) + cos(a) + tan(b) + asin(u) + acos(-u) + atan(a) + atan2(a, b) + atan2(b, -a) + atan2(-b, a)
sinh(a) + cosh(b) + tanh(a) + asinh(b) + acosh(1 + u) + atanh(u) + hypot(a, b)
logit(u) + inv_logit(a) + log_inv_logit(b) + log1m_inv_logit(a) + inv_cloglog(b) + log_inv_logit_diff(a + u, a)
Phi(a) + Phi_approx(b) + inv_Phi(u) + inv_Phi(u * 1e-30) + erf(a) + erfc(b) + inv_erfc(u)
lgamma(u) + tgamma(a) + tgamma(u - 2) + digamma(u) + lbeta(u, 2) + beta(u, 3) + lmgamma(3, 2 + u)
lchoose(7 + u, n) + choose(7, n) + log_rising_factorial(u, n) + falling_factorial(5 + u, n)
fmin(a, b) + 2 * fmax(a, b) + fdim(a, b) + fmod(5 * a, u) + fma(a, b, u) + lmultiply(a, u) + pow(u, a)
log_sum_exp(a, b) + log_diff_exp(a + u, a) + log_mix(u, a, b) + log_sum_exp(M)
pi() + e() + sqrt2() + log2() + log10() + is_nan(a) + is_inf(positive_infinity()) + machine_precision()
-a ^ 2 + 2 ^ -b + 2 ^ u ^ 2 - a / b * u + -7 %/% n + -7 % n + (n > 2 ? 1 : 0.5) / 2 + (n > 5 ? 0.5 : 3) / 2
(a < b) + 2 * (a <= b) + 4 * (a > b && b > 0) + 8 * (a >= 0 || !n) + 16 * (a == a) + 32 * (a != b) + (a<-1)
"""
CONTAINERS = """
sum(v) + prod(w) + mean(M) + variance(r) + sd(M) + min(v) + max(M) + max({1, n}) + min(n, 2)
squared_distance(v, w) + size(M) + rows(r) + cols(r) + dims(X)[2]
softmax(v) + log_softmax(w) + cumulative_sum(v) + reverse(w) + v .* w ./ exp(v) + 2 ./ exp(w) + exp(v) .^ w
sort_asc(v) + 2 * sort_desc(w) + v[sort_indices_asc(w)] + to_vector(sort_indices_desc(v)) + rank(v, n)
append_row(a, v[2:]) + append_row(w[:2], b) + head(append_row(v, w), 3) + tail(append_row(v, w), 4)[{1, 2, 4}]
append_col(X, v)[:, 2:] + append_col(v, w) + block(M, 1, 2, 3, 2) + append_row(r, M)[2:4, {3, 1}]
append_col(a, append_col(r, r)) + to_row_vector(append_array({a}, to_array_1d(X)))
row(M, n) + col(M, 2)' + sub_col(append_row(M, M), 2, n, 3)' + segment(to_row_vector(M), n, 3)
to_matrix(to_vector(X), 2, 3) + to_matrix(to_array_1d(X), 2, 3, 0) + to_matrix({r, r}) + [r, [a, b, 1]]
rep_matrix(a, 3, 3) + rep_matrix(v, 3) + rep_matrix(r, 3) + rep_array(M, 2)[2]
rep_vector(a, 3) + linspaced_vector(3, 1, n + 1) + one_hot_vector(3, n) + uniform_simplex(3) + ones_vector(3)
to_vector(linspaced_int_array(5, 1, 2)) + to_vector(linspaced_int_array(5, 1, 11)) + a
{sum(rep_array(v, 2, 2)[1, 2]), sum(reverse({v, w})[1])}
"""
MATRICES = """
r * v + dot_product(v, w) + dot_self(r) + quad_form(M, v)
M * v + (r * M)' + M \\ w + (r / M)' + rows_dot_product(M, S) + columns_dot_self(M)' + diagonal(M)
v * r + M * S + tcrossprod(X) + crossprod(M) + multiply_lower_tri_self_transpose(M) + M / S + S \\ M
quad_form_diag(M, v) + diag_pre_multiply(v, M) + diag_post_multiply(M, r) + add_diag(M, a) + add_diag(M, w)
diag_matrix(v) + identity_matrix(3) + quad_form(S, M) + quad_form_sym(S, M)
inverse(M) + inverse_spd(S) + cholesky_decompose(S) + matrix_exp(M)
log_determinant(M) + eigenvalues_sym(S) + abs(eigenvectors_sym(S))[1]'
mdivide_left_tri_low(L, v) + mdivide_right_tri_low(r, L)' + mdivide_left_spd(S, w) + mdivide_right_spd(r, S)'
csr_matrix_times_vector(2, 3, v, {1, 3, 2}, {1, 3, 4}, w)
gp_exp_quad_cov(to_array_1d(v), u, 1 + u) + gp_matern32_cov({1.0, 2, 4}, u, 2) + gp_matern52_cov({v, w, r'}, 1, u)
"""
DENSITIES = """
normal_lpdf(v | a, exp(w)) + normal_lcdf(a | v, u) + normal_lccdf(v | w, u) + normal_cdf(a | b, 2) + std_normal_lpdf(r)
student_t_lpdf(v | 3 + u, a, u) + student_t_lccdf(a | 3, b, u) + cauchy_lpdf(a | v, u) + cauchy_lcdf(a | b, u)
double_exponential_lpdf(v | a, u) + logistic_lpdf(v | a, u) + gumbel_lpdf(v | a, 1 + u) + gumbel_lccdf(a | b, 2)
skew_normal_lpdf(v | a, 1 + u, b) + exp_mod_normal_lpdf(v | a, 1 + u, u) + von_mises_lpdf(4 * v | a, u)
skew_double_exponential_lpdf(v | a, 2, u) + uniform_lpdf(u | -u, 2) + beta_lpdf(u | 2, exp(v))
beta_proportion_lpdf(0.3 | u, 4) + lognormal_lpdf(exp(v) | a, u) + exponential_lpdf(exp(w) | u)
gamma_lpdf(exp(v) | 2, u) + inv_gamma_lpdf(u | exp(v), 2) + chi_square_lpdf(u | 3) + inv_chi_square_lpdf(u | 3)
scaled_inv_chi_square_lpdf(2 | 3, u) + weibull_lpdf(exp(v) | u, 2) + weibull_lccdf(u | 2, 3) + rayleigh_lpdf(2 | u)
frechet_lpdf(exp(v) | u, 2) + loglogistic_lpdf(exp(v) | u, 2) + pareto_lpdf(3 | u, 2) + pareto_type_2_lpdf(9 | a, u, 2)
bernoulli_lpmf({0, 1, 1} | u) + bernoulli_logit_lpmf(1 | v) + binomial_lpmf(n | 7, u) + binomial_logit_lpmf(n | 5, v)
beta_binomial_lpmf(n | 7, u, 2) + hypergeometric_lpmf(n | 4, 5, 6) + discrete_range_lpmf(n | 0, 9)
poisson_lpmf(n | exp(v)) + poisson_log_lpmf({1, 0, n} | v) + poisson_lcdf(n | u) + poisson_lccdf(n | u)
neg_binomial_lpmf(n | u, 2) + neg_binomial_2_lpmf(n | exp(v), u) + neg_binomial_2_log_lpmf(n | v, u)
categorical_lpmf({1, n} | softmax(v)) + categorical_logit_lpmf(n | w) + ordered_logistic_lpmf({1, n, 4} | v, c)
ordered_probit_lpmf(n | a, c) + multinomial_lpmf({1, n, 0} | softmax(v)) + multinomial_logit_lpmf({1, n, 0} | w)
dirichlet_lpdf(softmax(v) | exp(w)) + dirichlet_multinomial_lpmf({1, n, 0} | exp(w))
multi_normal_lpdf({v, w} | r, S) + multi_normal_cholesky_lpdf(v | {w, v}, L) + multi_normal_prec_lpdf(v | w, S)
multi_student_t_lpdf(v | 3 + u, w, S) + multi_student_t_cholesky_lpdf(v | 4, w, L)
wishart_lpdf(S | 4 + u, S * S) + inv_wishart_lpdf(S | 4 + u, add_diag(S, 1))
wishart_cholesky_lpdf(L | 4 + u, 2 * L) + inv_wishart_cholesky_lpdf(L | 5, u * L)
lkj_corr_lpdf([[1, u], [u, 1]] | 2 + u) + lkj_corr_cholesky_lpdf([[1, 0], [u, sqrt(1 - u ^ 2)]] | 3)
normal_id_glm_lpdf(v | M, a, w, u) + bernoulli_logit_glm_lpmf({0, 1, 1} | M, v, w) + poisson_log_glm_lpmf({n, 0, 1} | M, a, w)
neg_binomial_2_log_glm_lpmf({1, 0, n} | M, a, w, u) + binomial_logit_glm_lpmf({1, 0, n} | 5, M, a, w)
categorical_logit_glm_lpmf({1, n, 2} | M, v, S) + ordered_logistic_glm_lpmf({1, n, 2} | M, w, c)
"""
# What stanli lacks, each with the same in NumPy.
OTHERS = {
    "int_step(b) + prod(M) + norm1(v) + norm2(r)": "(b > 0) + M.prod() + abs(v).sum() + np.linalg.norm(r)",
    "distance(v, r) + log_mix(softmax(v), w)": "np.linalg.norm(v - r) + np.log(special.softmax(v) @ np.exp(w))",
    "sub_row(M, 3, 2, 2)[2] + to_array_2d(M)[1, 2] + trace(M)": "M[2, 2] + M[0, 1] + np.trace(M)",
    "quantile([1.0, 5, 2, n], 0.4) + trace_quad_form(M, X)": "np.quantile([1, 5, 2, n], 0.4) + np.trace(X.T @ M @ X)",
    "symmetrize_from_lower_tri(M)[1, 3] + chol2inv(L)[1, 2]": "M[2, 0] + np.linalg.inv(S)[0, 1]",
    "matrix_power(M, n + 3)[1, 2] + determinant(M)": "np.linalg.matrix_power(M, n + 3)[0, 1] + np.linalg.det(M)",
    "log_determinant_spd(S) + qr_thin_Q(X)[3, 1]": "np.log(np.linalg.det(S)) + X[2, 0] / np.linalg.norm(X[:, 0])",
    "scale_matrix_exp_multiply(a, M, X)[3, 2]": "(linalg.expm(a * M) @ X)[2, 1]",
    "gp_periodic_cov({1.0, 4}, u, 2, 7)[1, 2]": "u**2 * np.exp(-2 * np.sin(np.pi * 3 / 7) ** 2 / 4)",
    "gp_dot_prod_cov({v, w}, u)[1, 2] + gamma_p(2, u)": "u**2 + v @ w + special.gammainc(2, u)",
    "gp_exponential_cov({1.0}, {0.0, 4}, u, 2)[1, 2]": "u**2 * np.exp(-1.5)",
    "gp_exp_quad_cov({v}, {v, w}, u, {1, 2, u})[1, 2]": "u**2 * np.exp(-(((v - w) / [1, 2, u]) ** 2).sum() / 2)",
    "multi_gp_lpdf(X' | S, [u, 2]')": "stats.multivariate_normal.logpdf(X[:, 0], cov=S / u) + stats.multivariate_normal.logpdf(X[:, 1], cov=S / 2)",
    "gaussian_dlm_obs_lpdf([[a, b]] | to_matrix(v), M, [u]', S, w, S * S)": (
        "stats.multivariate_normal.logpdf([a, b], [v @ M @ w, v @ M @ M @ w], u * np.eye(2) + np.diag([0, v @ S @ v])"
        " + np.array([v, v @ M]) @ (M @ S @ S @ M.T + S) @ np.array([v, v @ M]).T)"
    ),
    "inc_beta(2, 3, u) + trigamma(u)": "special.betainc(2, 3, u) + special.polygamma(1, u)",
    "hmm_marginal(X, [softmax(v)', softmax(w)', softmax(r')'], softmax(w))": (
        "np.log(special.softmax(w) * np.exp(X[:, 0]) @ special.softmax([v, w, r], 1) @ np.exp(X[:, 1]))"
    ),
}
GROUPS = {"scalars": SCALARS, "containers": CONTAINERS, "matrices": MATRICES, "densities": DENSITIES}


def program(expressions):
    """`once` has each expression's value in three cases, and `looped` the same from loops."""
    functions = "".join(
        f"""real f{at}(real a, real b, int n, vector v, vector w, matrix M) {{
              real u = inv_logit(a - b); row_vector[3] r = M[2]; matrix[3, 2] X = M[:, 1:2];
              vector[3] c = cumulative_sum(exp(w)) - 2;
              matrix[3, 3] S = add_diag(tcrossprod(M), 1); matrix[3, 3] L = cholesky_decompose(S);
              return digest({expression});
            }}"""
        for at, expression in enumerate(expressions, 1)
    )
    cases = ["a * @, b, 2, v * @, w, M", "a, b * @, 1 + @, v, w * @, M * @"]
    once, looped = [], []
    for at in range(1, len(expressions) + 1):
        for number, case in enumerate(cases, 1):
            call = f"[{at}, {number}, @] = f{at}({case});"
            once += ["once" + call.replace("@", lane) for lane in "12"]
            looped.append("looped" + call.replace("@", "i"))
    return f"""
        functions {{
          real digest(real x) {{ return x; }}
          real digest(vector x) {{ return dot_product(x, sin(linspaced_vector(size(x), 1, size(x)))); }}
          real digest(row_vector x) {{ return digest(x') + 1; }}
          real digest(matrix x) {{ return digest(to_vector(x)) + rows(x); }}
          real digest(array[] real x) {{ return digest(to_vector(x)) + 2; }}
          {functions}
        }}
        parameters {{ real a; real b; vector[3] v; vector[3] w; matrix[3, 3] M; }}
        transformed parameters {{ array[{len(expressions)}, 2, 2] real once; {" ".join(once)} }}
        model {{ for (each in once) target += sin(each[1, 1]); }}
        generated quantities {{
          array[{len(expressions)}, 2, 2] real looped; for (i in 1:2) {{ {" ".join(looped)} }}
        }}"""


@pytest.fixture(scope="module", params=GROUPS)
def group(request):
    expressions = GROUPS[request.param].strip().split("\n")
    return expressions, program(expressions), Reading(program(expressions), {})


def test_functions_give_the_same_in_a_loop(group):
    expressions, _, reading = group
    structure, generator = reading.model.structure, np.random.default_rng(1)
    values = {name: 0.7 * generator.normal(size=one.shape) for name, one in structure.parameters.items()}
    once, looped = ir.evaluate([structure.derived["once"], structure.derived["looped"]], values)
    for expression, first, second in zip(expressions, once, looped, strict=True):
        assert np.isfinite(first).all() and second == pytest.approx(first, rel=1e-9), expression


def test_functions_and_their_gradients_are_stanlis(group):
    pytest.importorskip("stanli")
    _, text, reading = group
    density, gradient, quantities = densities.errors(
        reading, densities.stanli_values(text.partition("generated")[0], {})
    )
    assert max(density, *quantities.values()) < 1e-9
    assert gradient < (1e-4 if "normal_lcdf" in text else 1e-8)  # Stan approximates that one's slope


def test_functions_that_stanli_lacks_are_numpys():
    model, generator = cj.from_stan(program(list(OTHERS))), np.random.default_rng(2)
    values = {name: generator.normal(size=one.shape) for name, one in model.structure.parameters.items()}
    a, b, matrix = values["a"], values["b"], values["M"]
    names = values | {"n": 2, "u": special.expit(a - b), "r": matrix[1], "X": matrix[:, :2]}
    names |= {
        "S": matrix @ matrix.T + np.eye(3),
        "np": np,
        "special": special,
        "linalg": linalg,
        "stats": stats,
    }
    once, looped = ir.evaluate([model.structure.derived[name] for name in ("once", "looped")], values)
    assert once[:, 0, 0] == pytest.approx([eval(twin, names) for twin in OTHERS.values()], rel=1e-9)
    assert looped == pytest.approx(once, rel=1e-9)


def test_functions_of_data_alone_are_computed_at_once():
    text = """transformed data { matrix[3, 2] X = [[1, 2], [3, 5], [4, -1]]; }
        generated quantities {
          matrix[3, 2] back = qr_Q(X) * qr_R(X); real corner = qr_thin_R(X)[1, 1];
          vector[3] product = csr_matrix_times_vector(3, 2, csr_extract_w(X), csr_extract_v(X), csr_extract_u(X), [1, 2]');
          real largest = singular_values(X)[1]; real passed_over = fmax(not_a_number(), 2);
        }"""
    found = {name: value.value for name, value in cj.from_stan(text).structure.derived.items()}
    matrix = np.array([[1, 2], [3, 5], [4, -1]])
    assert found["back"] == pytest.approx(matrix) and found["corner"] == pytest.approx(26**0.5)
    assert found["product"] == pytest.approx(matrix @ [1, 2]) and found["passed_over"] == 2
    assert found["largest"] == pytest.approx(np.linalg.norm(matrix, 2))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dims([1, 2, 3]')[2] + 10 * dims([1, 2, 3])[2] + 100 * size(dims({[1]', [2]'}))", 331),
        ("7 ./ 2 + (7 .* 3) / 2", 13),
        ("sum(2 / [1, 4]) + sum([[1, 2], [3, 4]] ^ 2)", 32.5),
        ("falling_factorial(0.2, 2)", 0.2 * -0.8),
        ("falling_factorial(2, 3) + falling_factorial(5, 2) / 3", 6),
        ("rising_factorial(-2.5, 4)", -2.5 * -1.5 * -0.5 * 0.5),
        ("rising_factorial(-3, 3) + rising_factorial(0, 0)", -5),
        ("inv_inc_beta(2, 3, 0.3)", stats.beta(2, 3).ppf(0.3)),
        ("student_t_qf(0.01, 3, 1, 2)", stats.t(3, 1, 2).ppf(0.01)),
        ("std_normal_log_qf(-1000)", special.ndtri_exp(-1000)),
        ("std_normal_log_qf(-1e-30)", stats.norm.isf(1e-30)),
        ("logical_gt(2, 1) + logical_and(2, 0) + logical_negation(0)", 2),
        ("softmax([0, log(3)])[2]", 0.75),
        (
            "beta_neg_binomial_cdf(1 | 0.25, 0.3, 0.35)",
            special.beta(0.55, 0.35) / special.beta(0.3, 0.35) * (1 + 0.25 * 0.35 / 0.9),
        ),
    ],
)
def test_values_that_are_known_by_hand(text, expected):
    model = cj.from_stan(f"generated quantities {{ real x = {text}; }}")
    assert quantity(model, "x") == pytest.approx(expected, rel=1e-9)


def test_a_program_may_add_a_signature_to_a_distribution():
    model = cj.from_stan(
        """functions { real normal_lpdf(real x, real shift) { return -square(x - shift); } }
        parameters { real a; } model { a ~ normal(3); target += normal_lpdf(a | 0, 2); }"""
    )
    assert log_density(model, a=1.0) == pytest.approx(-4 + stats.norm(0, 2).logpdf(1))


def test_the_adjoint_solver_passes_over_its_controls():
    model = cj.from_stan(
        """functions { vector decay(real t, vector y, real rate) { return -rate * y; } }
        parameters { real a; }
        transformed parameters {
          real y = ode_adjoint_tol_ctl(
            decay, [1]', 0, {2.0}, 1e-9, [1e-9]', 1e-6, [1e-6]', 1e-6, 1e-6, 1000, 10, 1, 1, 1, a)[1, 1];
        }"""
    )
    assert quantity(model, "y", a=0.7) == pytest.approx(np.exp(-1.4), rel=1e-7)
