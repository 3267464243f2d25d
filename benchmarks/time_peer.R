# Times the function `work` on the table that harness.py left in the working directory.
data <- local({
  rows <- as.integer(commandArgs(trailingOnly = TRUE)[1])
  columns <- jsonlite::fromJSON("names.json")
  values <- readBin("data.bin", "double", rows * length(columns))
  setNames(as.data.frame(matrix(values, rows)), columns)
})
suppressPackageStartupMessages(source("work.R"))

local({
  repeats <- as.integer(commandArgs(trailingOnly = TRUE)[2])
  # The first call counts too, so that a slow peer can be timed with no repeats.
  seconds <- Inf
  for (call in 0:repeats) {
    seconds <- min(seconds, sum(system.time(value <- work())[c("user.self", "sys.self")]))
  }
  jsonlite::write_json(
    list(seconds = seconds, value = value), "timing.json",
    auto_unbox = TRUE, digits = I(17)
  )
})
