"""OpenModelica: installing it, translating models with it and building FMUs."""
