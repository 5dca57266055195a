# Answers the cases that mixed.py writes to a folder. Tolerances are tight, so that R's own digits are right.
suppressMessages({library(lmerTest); library(ordinal); library(estimatr); library(jsonlite)})
folder <- commandArgs(TRUE)[1]

spreads <- function(covariances) {
  sds <- unlist(lapply(covariances, function(v) sqrt(diag(v))))
  cors <- unlist(lapply(covariances, function(v) suppressWarnings(cov2cor(v))[lower.tri(v)]))
  list(sds = I(sort(unname(sds))), correlations = I(sort(as.numeric(cors))))
}

answer <- function(case, d) {
  formula <- as.formula(case$formula)
  for (name in intersect(c("g", "h", "judge", "temp", "RESP", "PROD"), names(d))) d[[name]] <- factor(d[[name]])
  if (isTRUE(case$criterion)) {
    control <- lmerControl(check.nobs.vs.nRE = "ignore", calc.derivs = FALSE)
    return(tryCatch(as.numeric(logLik(lme4::lmer(formula, d, control = control))), error = function(e) NA))
  }
  if (!is.null(case$se)) {
    fit <- lm_robust(formula, d, clusters = g, se_type = "CR2")
    return(list(estimate = I(unname(coef(fit))), se = I(unname(fit$std.error)), df = I(unname(fit$df)),
                p = I(unname(fit$p.value))))
  }
  tight <- list(rhoend = 1e-10, maxfun = 1e5)
  if (is.null(case$family)) {
    controls <- list(lmerControl("bobyqa", optCtrl = tight), lmerControl(optCtrl = list(ftol_abs = 1e-14, xtol_abs = 1e-10)))
    fits <- lapply(controls, function(control) do.call(lmer, list(formula, d, is.null(case$reml), control)))
    fit <- fits[[which.max(sapply(fits, logLik))]]
    table <- unname(coef(summary(fit)))
    more <- list(df = I(table[, 3]), p = I(table[, 5]), sigma = sigma(fit), singular = isSingular(fit))
  } else if (case$family == "ordinal") {
    outcome <- all.vars(formula)[1]
    d[[outcome]] <- ordered(d[[outcome]])
    arguments <- list(formula, data = d, link = if (is.null(case$link)) "logit" else case$link,
                      control = clmm.control(gradTol = 1e-10, rel.tol = 1e-12, useMatrix = TRUE))
    fit <- do.call(clmm, arguments)
    # clmm's errors move in their third digit with gradTol, so its own objective is differentiated with longer steps.
    rho <- do.call(clmm, c(arguments, doFit = FALSE))
    hessian <- numDeriv::hessian(function(step) ordinal:::getNLA(rho, fit$optRes$par + step), 0 * fit$optRes$par,
                                 method.args = list(eps = 0.02, r = 2))
    cuts <- seq_along(fit$alpha)
    table <- unname(cbind(coef(fit), sqrt(diag(solve(hessian)))[seq_along(coef(fit))]))
    table <- rbind(table[-cuts, ], table[cuts, ])
    more <- list()
  } else {
    if (case$family == "binomial") formula[[2]] <- quote(cbind(y, m - y))
    fit <- glmer(formula, d, if (case$family == "poisson") poisson else binomial,
                 control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = tight))
    table <- unname(coef(summary(fit)))
    more <- list(singular = isSingular(fit))
  }
  c(list(estimate = I(table[, 1]), se = I(table[, 2]), log_likelihood = as.numeric(logLik(fit))),
    spreads(VarCorr(fit)), more)
}

cases <- read_json(file.path(folder, "cases.json"))
answers <- lapply(seq_along(cases), function(k) {
  suppressMessages(suppressWarnings(answer(cases[[k]], read.csv(file.path(folder, paste0(k, ".csv"))))))
})
packages <- c("base", "lme4", "lmerTest", "ordinal", "estimatr")
versions <- sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE)
write_json(list(versions = versions, answers = answers), file.path(folder, "answers.json"), digits = I(11),
           auto_unbox = TRUE, na = "null")
