/* Co-Simulation's solver: the explicit pair of orders 5 and 4 by Dormand and Prince (1980), and
   where a model is stiff, linearly implicit Euler steps extrapolated to order 5 (Deuflhard, 1985). */

#define TIGHTEST_TOLERANCE 1e-13
#define LONGEST_WATCHED_STEP 60.0 /* So that no step strides over a passing condition. */
/* How far past its crossing an event may lie, as a share of the time. The equations round a
   `floor` of time up from 1e-10 below a whole number, and an event must clear that margin. */
#define EVENT_SLACK 5e-10
#define LONGEST_PAUSE 0.05
enum { STAGES = 7, SIZE = N_STATES + 1, MOST_STEPS = 50000000 };
enum {
    N_IMPLICIT = N_STATES <= 100 ? N_STATES : 0, /* Its two matrices must fit a thread's stack. */
    ORDER = 5,
    IMPLICIT_COST = 8 + N_IMPLICIT * N_IMPLICIT / 8, /* Of a step, in explicit ones. */
    PATIENCE = 30 * IMPLICIT_COST /* Short explicit steps, before implicit ones are tried. */
};

static const double NODES[STAGES] = {0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1};
static const double WEIGHTS[STAGES][STAGES - 1] = {
    {0},
    {1.0 / 5},
    {3.0 / 40, 9.0 / 40},
    {44.0 / 45, -56.0 / 15, 32.0 / 9},
    {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
    {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
    {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84},
};
static const double ERRORS[STAGES] = {
    71.0 / 57600, 0, -71.0 / 16695, 71.0 / 1920, -17253.0 / 339200, 22.0 / 525, -1.0 / 40,
};

/* Where a step would end. */
typedef struct {
    double x[SIZE], slopes[STAGES][SIZE], margins[N_MARGINS + 1];
    int is_implicit;
} Trial;

/* Sets `sum` to a weighted sum of the first stages' slopes. */
static void combine(double *restrict sum, const Trial *trial, const double *weights, int stages) {
    for (int i = 0; i < N_STATES; i++) sum[i] = weights[0] * trial->slopes[0][i];
    for (int stage = 1; stage < stages; stage++)
        for (int i = 0; i < N_STATES; i++) sum[i] += weights[stage] * trial->slopes[stage][i];
}

/* Gives the margins at `x`. One that has just crossed cannot cross again until its pause is over. */
static void watch(const Model *m, const double *x, double *found) {
    margins(x, m->v, found);
    for (int i = 0; i < N_MARGINS; i++)
        if (m->pauses[i] > 0) found[i] = larger(found[i], m->crossings[i] + m->pauses[i] - x[TIME]);
}

/* Gives the slopes at `x`. Returns 0 if an algebraic loop has no solution there. */
static int slopes_at(Model *m, const double *x, double *found) {
    if (N_GUESSES > 0 && !solve_loops(m, x)) return 0;
    slopes(x, m->v, found);
    return 1;
}

/* Returns the largest of the gaps, each as a share of its state's size. */
static double largest_share(const double *gaps, const double *x) {
    double worst = 0;
    if (!are_finite(gaps, N_STATES)) return INFINITY;
    for (int i = 0; i < N_STATES; i++)
        worst = larger(worst, fabs(gaps[i]) / (fabs(x[i]) + VARIABLES[i].nominal));
    return worst;
}

/* This and the next return a step's relative error, and leave its end's slopes in the last stage. */
static double try_explicit(Model *m, double end, Trial *trial) {
    const double *const v = m->v, h = end - v[TIME];
    double sum[SIZE];
    copy(trial->slopes[0], v + DERIVATIVES, N_STATES);
    for (int stage = 1; stage < STAGES; stage++) {
        combine(sum, trial, WEIGHTS[stage], stage);
        for (int i = 0; i < N_STATES; i++) trial->x[i] = v[i] + h * sum[i];
        trial->x[TIME] = NODES[stage] == 1 ? end : v[TIME] + h * NODES[stage];
        if (!slopes_at(m, trial->x, trial->slopes[stage])) return INFINITY;
    }
    combine(sum, trial, ERRORS, STAGES);
    return h * largest_share(sum, trial->x);
}

/* Gives the Jacobian at `x`. Each state is nudged the way it moves, in case a kink lies behind it. */
static int differentiate_slopes(Model *m, const double *x, double *jacobian) {
    double here[SIZE], there[SIZE], moved[SIZE];
    copy(moved, x, SIZE);
    if (!slopes_at(m, x, here)) return 0;
    for (int j = 0; j < N_IMPLICIT; j++) {
        moved[j] += (here[j] < 0 ? -1e-8 : 1e-8) * (fabs(x[j]) + VARIABLES[j].nominal);
        if (!slopes_at(m, moved, there)) return 0;
        for (int i = 0; i < N_IMPLICIT; i++)
            jacobian[i * N_IMPLICIT + j] = (there[i] - here[i]) / (moved[j] - x[j]);
        moved[j] = x[j];
    }
    return are_finite(jacobian, N_IMPLICIT * N_IMPLICIT);
}

/* Sets `x` to the states at `end`, using the Jacobian at `pivot`. Returns the relative error. */
static double extrapolate(Model *m, const double *pivot, double end, double *x) {
    const int n = N_IMPLICIT;
    double jacobian[N_IMPLICIT * N_IMPLICIT + 1], matrix[N_IMPLICIT * N_IMPLICIT + 1];
    double table[ORDER][SIZE], change[SIZE];
    if (!differentiate_slopes(m, pivot, jacobian)) return INFINITY;
    for (int parts = 1; parts <= ORDER; parts++) {
        const double h = (end - m->v[TIME]) / parts;
        copy(x, m->v, N_STATES);
        for (int left = parts - 1; left >= 0; left--) {
            x[TIME] = end - left * h;
            for (int i = 0; i < n * n; i++) matrix[i] = (i % (n + 1) == 0) - h * jacobian[i];
            if (!slopes_at(m, x, change) || !solve_linear(n, matrix, change)) return INFINITY;
            for (int i = 0; i < n; i++) x[i] += h * change[i];
        }
        for (int i = 0; i < n; i++) { /* Neville's scheme, to a step of 0. */
            for (int k = 1; k < parts; k++) {
                change[i] = (x[i] - table[k - 1][i]) * (parts - k) / k;
                table[k - 1][i] = x[i];
                x[i] += change[i];
            }
            table[parts - 1][i] = x[i];
        }
    }
    return largest_share(change, x);
}

/* If the stiffness fades within a step, the first Jacobian holds a state still and shows no error.
   So the step is repeated with the Jacobian at its end. */
static double try_implicit(Model *m, double end, Trial *trial) {
    double gaps[SIZE];
    const double error = extrapolate(m, m->v, end, trial->x);
    if (!is_finite(error) || !is_finite(extrapolate(m, trial->x, end, gaps))) return INFINITY;
    if (!slopes_at(m, trial->x, trial->slopes[STAGES - 1])) return INFINITY;
    for (int i = 0; i < N_STATES; i++) gaps[i] -= trial->x[i];
    return larger(error, largest_share(gaps, trial->x));
}

/* Tries a step to the time `end`. Returns the largest error, as a share of what is allowed. */
static double try_step(Model *m, double end, Trial *trial) {
    const double error = (trial->is_implicit ? try_implicit : try_explicit)(m, end, trial);
    watch(m, trial->x, trial->margins);
    return error / m->tolerance;
}

/* After many short explicit steps, implicit ones are tried. They stay while they grow or pay. */
static void choose_method(Model *m, double h, double growth, double longest) {
    if (m->break_even > 0) {
        if (h < m->break_even && growth < 2) m->break_even = 0;
    } else if (N_IMPLICIT == 0 || IMPLICIT_COST * h * growth > longest) {
        m->short_steps = 0;
    } else if (++m->short_steps == PATIENCE) {
        m->short_steps = 0, m->break_even = IMPLICIT_COST * h;
    }
}

static int any_negative(const double *values) {
    for (int i = 0; i < N_MARGINS; i++)
        if (values[i] < 0) return 1;
    return 0;
}

/* Shortens a step that has crossed a margin, so that it ends just past the crossing. */
static void locate_event(Model *m, double least_slack, Trial *trial) {
    double early = m->v[TIME], late = trial->x[TIME], before[N_MARGINS + 1], after[N_MARGINS + 1];
    forget(m);
    know(m, KNOWS_SLOPES);
    watch(m, m->v, before);
    copy(after, trial->margins, N_MARGINS);
    for (int round = 1;; round++) {
        double share = 1, slack = INFINITY;
        for (int i = 0; i < N_MARGINS; i++) {
            if (!(after[i] < 0)) continue;
            share = smaller(before[i] / (before[i] - after[i]), share);
            slack = smaller(slack, larger(least_slack, m->pauses[i]));
        }
        if (!((1 - share) * (late - early) > slack)) break;
        if (round % 4 == 0) share = 0.5; /* At a kink or a jump, the secant alone would creep. */
        const double aim = early + larger(share, 0) * (late - early) + slack / 2;
        try_step(m, aim, trial);
        const int has_crossed = any_negative(trial->margins);
        *(has_crossed ? &late : &early) = aim;
        copy(has_crossed ? after : before, trial->margins, N_MARGINS);
    }
    if (trial->x[TIME] != late) try_step(m, late, trial);
}

/* A condition that its own event undoes would stop time, so in a burst its pauses grow. */
static void note_crossings(Model *m, const double *margins, double slack, double span) {
    const double longest = smaller(1e-3 * span, LONGEST_PAUSE);
    for (int i = 0; i < N_MARGINS; i++) {
        if (!(margins[i] < 0)) continue;
        const double pause = larger(m->pauses[i], slack), gap = m->v[TIME] - m->crossings[i];
        if (gap <= 16 * pause) m->pauses[i] = smaller(2 * pause, longest);
        else if (gap > 1e3 * pause) m->pauses[i] = 0;
        m->crossings[i] = m->v[TIME];
    }
}

/* Moves on to the time `end`, with the inputs held. */
static Failure advance(Model *m, double end) {
    double *const v = m->v;
    const double span = end - v[TIME], rounding = 8 * DBL_EPSILON * larger(fabs(end), span);
    const int is_watched = N_MARGINS > 0 || N_CHECKS > 0 || SLOPES_FOLLOW_TIME;
    Failure failure = m->has_new_inputs ? settle(m) : NULL;
    const double longest = is_watched ? LONGEST_WATCHED_STEP : INFINITY;
    Trial trial;
    for (int count = 0; !failure && v[TIME] < end; count++) {
        if (count == MOST_STEPS)
            return "The equations are too stiff for this FMU's solver. Use Model Exchange.";
        know(m, KNOWS_SLOPES);
        const double left = end - v[TIME];
        const double wanted = smaller(m->step, longest);
        const double parts = ceil(left / wanted), h = parts > 1 ? left / parts : left;
        trial.is_implicit = m->break_even > 0;
        const double error = try_step(m, parts > 1 ? v[TIME] + h : end, &trial);
        const double growth = larger(0.9 * pow(larger(error, 2e-4), -0.2), 0.1);
        choose_method(m, h, growth, smaller(span, longest));
        if (error > 1) {
            m->step = h * growth;
            if (h > rounding) continue;
            m->step = INFINITY;
            return "The equations cannot be solved: a slope or a state is too fast, or not finite.";
        }
        /* A step that was cut short to fit says nothing against a longer one. */
        m->step = growth < 1 ? h * growth : larger(h * growth, parts > 1 ? 0 : wanted);
        const int has_crossed = any_negative(trial.margins);
        const double slack = EVENT_SLACK * larger(fabs(trial.x[TIME]), h);
        if (has_crossed) locate_event(m, slack, &trial);
        copy(v, trial.x, SIZE);
        copy(v + DERIVATIVES, trial.slopes[STAGES - 1], N_STATES);
        m->knows = KNOWS_START | KNOWS_LOOPS | KNOWS_SLOPES;
        if (has_crossed) note_crossings(m, trial.margins, slack, span);
        if (has_crossed || (N_MARGINS > 0 && is_event_due(m))) {
            copy(m->anchors, v + DISCRETE, N_GUESSES);
            failure = settle(m);
        } else {
            failure = accept(m);
        }
    }
    return failure;
}
