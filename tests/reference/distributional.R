# R's fits of the compiled families. From the project's root, with STUDY_REFERENCE_DATA set:
# Rscript tests/reference/distributional.R
suppressMessages({library(ordinal); library(VGAM); library(nnet); library(pscl); library(survival); library(nlme)})
set.seed(1)
n <- 200
x <- round(rnorm(n), 2); z <- rbinom(n, 1, 0.5); eta <- 0.6 * x - 0.4 * z
time <- rweibull(n, 1.6, exp(eta)); end <- runif(n, 0.3, 3)
rows <- data.frame(
  x, z, vote = findInterval(eta + exp(0.4 * z) * rlogis(n), c(-1.2, 0, 1.3)) + 1,
  y = round(1 + eta + exp(0.3 * x) * rt(n, 4), 3), cost = signif(rgamma(n, 3, 3 / exp(eta)), 4),
  count = rnbinom(n, 2, mu = exp(1.2 + eta)) * (runif(n) > plogis(z - 1.2)),
  time = signif(pmax(pmin(time, end), 0.2), 4), late = as.integer(time > end), early = as.integer(time < 0.2)
)
write.csv(rows, "tests/reference/data/families_200.csv", row.names = FALSE)
public <- function(name) read.csv(file.path(Sys.getenv("STUDY_REFERENCE_DATA"), name))

# `picked` takes R's estimates, in R's order, to ours by name; errors follow by the delta method.
answer <- function(estimate, covariance, picked, log_likelihood) {
  slopes <- sapply(seq_along(estimate), function(j) {
    step <- replace(0 * estimate, j, 1e-6)
    (picked(unname(estimate + step)) - picked(unname(estimate - step))) / 2e-6
  })
  found <- picked(unname(estimate))
  list(names = names(found), estimate = found, se = sqrt(diag(slopes %*% covariance %*% t(slopes))),
       log_likelihood = as.numeric(log_likelihood))
}
named <- function(names, signs = 1, logs = c()) function(b) {
  b <- b * signs
  b[logs] <- exp(b[logs])
  setNames(b, names)
}
of <- function(fit, picked, estimate = coef(fit), covariance = vcov(fit)) answer(estimate, covariance, picked, logLik(fit))
# VGAM reports expected information. This is the observed, from its own log-likelihood without any step.
of_vglm <- function(formula, family, picked) {
  fit <- vglm(formula, family, rows, epsilon = 1e-12, maxit = 200)
  design <- model.matrix(fit, "vlm")
  log_likelihood <- function(b) {
    eta <- matrix(design %*% b, nrow(rows), byrow = TRUE)
    fit@family@loglikelihood(fit@family@linkinv(eta, fit@extra), fit@y, rep(1, nrow(rows)), eta = eta, extra = fit@extra)
  }
  answer(coef(fit), solve(-optimHess(coef(fit), log_likelihood)), picked, logLik(fit))
}
cuts <- sprintf("cut[%d]", 1:3); specific <- sprintf("cs[z,%d]", 1:3)
of_survreg <- function(outcome, distribution, second, sign) {
  fit <- survreg(outcome ~ x + z, rows, dist = distribution, rel.tolerance = 1e-12)
  of(fit, named(c("Intercept", "x", "z", second), c(1, 1, 1, sign), 4), c(coef(fit), log(fit$scale)))
}
right <- with(rows, Surv(time, 1 - late))
both <- with(rows, Surv(ifelse(early == 1, NA, time), ifelse(late == 1, NA, time), type = "interval2"))
nominal <- multinom(factor(vote) ~ x + z, rows, Hess = TRUE, trace = FALSE, reltol = 1e-15)
exact <- zeroinfl.control(reltol = 1e-15)
inflated <- zeroinfl(count ~ x + z | z, rows, dist = "negbin", control = exact)
inflated_names <- c("Intercept", "x", "z", "zero_Intercept", "zero_z")
wine <- public("wine.csv"); soup <- public("soup.csv")

found <- list(
  scale = of(clm(factor(vote) ~ x + z, ~ z, data = rows), named(c(cuts, "x", "z", "scale_z"))),
  scale_probit = of(clm(factor(vote) ~ x, ~ x + z, data = rows, link = "probit"), named(c(cuts, "x", "scale_x", "scale_z"))),
  cs = of(clm(factor(vote) ~ x, nominal = ~ z, data = rows), named(c(cuts, specific, "x"), c(1, 1, 1, -1, -1, -1, 1))),
  cs_cloglog = of(clm(factor(vote) ~ 1, ~ x, ~ z, data = rows, link = "cloglog"),
                  named(c(cuts, specific, "scale_x"), c(1, 1, 1, -1, -1, -1, 1))),
  wine = of(clm(factor(rating) ~ temp, nominal = ~ contact, data = wine),
            named(c(sprintf("cut[%d]", 1:4), sprintf("cs[contact[yes],%d]", 1:4), "temp[warm]"), c(rep(1, 4), rep(-1, 4), 1))),
  soup = of(clm(factor(SURENESS) ~ PROD, ~ PROD, data = soup), named(c(sprintf("cut[%d]", 1:5), "PROD[Test]", "scale_PROD[Test]"))),
  adjacent = of_vglm(ordered(vote) ~ x + z, acat(parallel = TRUE ~ x - 1), named(c(cuts, "x", specific), c(-1, -1, -1, 1, 1, 1, 1))),
  sequential = of_vglm(ordered(vote) ~ x + z, sratio(parallel = TRUE ~ x - 1), named(c(cuts, "x", specific), c(1, 1, 1, -1, -1, -1, -1))),
  sequential_cloglog = of_vglm(ordered(vote) ~ x + z, sratio("clogloglink", parallel = TRUE), named(c(cuts, "x", "z"), c(1, 1, 1, -1, -1))),
  categorical = of(nominal, named(paste0(rep(2:4, each = 3), "_", c("Intercept", "x", "z"))), c(t(coef(nominal)))),
  student = of_vglm(y ~ x + z, studentt3(ldf = "loglink", zero = 2:3), named(c("Intercept", "sigma", "nu", "x", "z"), 1, 2:3)),
  gamma = of_vglm(cost ~ x + z, gamma2(), named(c("Intercept", "shape", "x", "z"), 1, 2)),
  sigma = of_vglm(y ~ x, uninormal(zero = NULL), named(c("Intercept", "sigma_Intercept", "x", "sigma_x"))),
  shape = of_vglm(count ~ x, negbinomial(zero = NULL), named(c("Intercept", "shape_Intercept", "x", "shape_x"))),
  phi = of_vglm(plogis(y / 3) ~ x, betaff(), named(c("Intercept", "phi_Intercept", "x", "phi_x"))),
  zero_poisson = of(zeroinfl(count ~ x + z | z, rows, control = exact), named(inflated_names)),
  zero_constant = of(zeroinfl(count ~ x | 1, rows, control = exact), function(b) c(Intercept = b[1], x = b[2], zero = plogis(b[3]))),
  zero_negative_binomial = of(inflated, named(inflated_names)),
  weibull = of_survreg(right, "weibull", "shape", -1), weibull_both = of_survreg(both, "weibull", "shape", -1),
  lognormal = of_survreg(both, "lognormal", "sigma", 1), tobit = of_survreg(both, "gaussian", "sigma", 1)
)
lines <- sapply(names(found), function(name) sprintf('"%s": %s', name, jsonlite::toJSON(found[[name]], digits = I(9), auto_unbox = TRUE)))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/distributional.json")
