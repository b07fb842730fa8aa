# Copies the page INPUT to OUTPUT, without what only MLIR's own site renders.
file(READ ${INPUT} page)
string(REGEX REPLACE "\\[TOC\\]\n*" "" page "${page}")
string(REGEX REPLACE "\n\n\n+" "\n\n" page "${page}")
file(WRITE ${OUTPUT} "${page}")
