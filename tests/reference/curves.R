# What R makes of ns() and poly(). From the project's root: Rscript tests/reference/curves.R
library(splines)
rows <- read.csv("tests/reference/data/glm_60.csv")
rows$g <- c("a", "b", "c")[1 + seq_len(60) %% 3]
new <- data.frame(x = c(-6, -0.3, 0.8, 7), z = c(0, 1, 1, 0), g = c("a", "c", "b", "c"), share = c(0.01, 0.5, 0.3, 0.99))

columns <- function(term, data) {
  basis <- eval(str2lang(term), data)
  unname(rbind(basis[1:5, , drop = FALSE], predict(basis, new$x)))
}
terms <- c(sprintf("ns(x, %d)", c(1:5, 9)), sprintf("poly(x, %d)", c(1, 2, 6)))

model <- function(formula, family) {
  fit <- glm(as.formula(formula), family, rows, control = list(epsilon = 1e-14))
  predicted <- predict(fit, new, type = "response", se.fit = TRUE)
  at <- function(value) mean(predict(fit, transform(rows, x = value), type = "response"))
  list(formula = formula, family = family, names = names(coef(fit)), estimate = coef(fit), se = sqrt(diag(vcov(fit))),
       expected = predicted$fit, expected_se = predicted$se.fit, averages = c(at(-4), at(0.5)))
}

jsonlite::write_json(list(
  version = R.version.string,
  new = new,
  columns = sapply(terms, columns, rows, simplify = FALSE),
  repeated = sapply(terms, columns, rows[rep(1:60, 1 + rows$count), ], simplify = FALSE),
  models = list(
    model("share ~ ns(x, 3)", "gaussian"),
    model("share ~ g * ns(x, 2)", "gaussian"),
    model("share ~ 0 + g + g:poly(x, 2)", "gaussian"),
    model("share ~ 0 + ns(x, 3) + z:ns(x, 3)", "gaussian"),
    model("x ~ ns(log(share), 4) + z", "gaussian"),
    model("count ~ ns(x, 2) * poly(share, 2)", "poisson"),
    model("yes ~ z + ns(x, 3)", "binomial")
  )
), "tests/reference/curves.json", digits = 12, auto_unbox = TRUE, dataframe = "columns")
