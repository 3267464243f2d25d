# Writes data/seatbelts.csv, data/iris.csv and concurvity_reference.json. Run it in this directory.
# The data come from R's datasets package (R Core Team; GPL-2 or GPL-3): Seatbelts from Harvey and
# Durbin (1986), and iris from Anderson (1935) and Fisher (1936). They serve the tests only.
suppressPackageStartupMessages(library(mgcv))

roads <- as.data.frame(Seatbelts)
seatbelts <- data.frame(drivers = roads$drivers, price = round(roads$PetrolPrice, 6),
                        law = roads$law, time = 0:191, month = 0:191 %% 12)
flowers <- data.frame(sepal = iris$Sepal.Length, petal = iris$Petal.Length, species = iris$Species)
write.csv(seatbelts, "data/seatbelts.csv", row.names = FALSE, quote = FALSE)
write.csv(flowers, "data/iris.csv", row.names = FALSE, quote = FALSE)

fit_coefficient <- function(formula, data, name) {
  fit <- gam(formula, data = data, method = "REML")
  list(estimate = coef(fit)[[name]], std_error = sqrt(vcov(fit)[name, name]))
}
jsonlite::write_json(list(
  seatbelts = fit_coefficient(log(drivers) ~ log(price) + law + factor(month) + s(time), seatbelts,
                              "log(price)"),
  iris = fit_coefficient(sepal ~ species + s(petal), flowers, "speciesversicolor")
), "concurvity_reference.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
