def observe(seen):
    return seen.history("cgm_mg_dl", 2) / 100
