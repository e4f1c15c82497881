/* Co-Simulation's solver: the explicit pair of orders 5 and 4 by Dormand and Prince (1980). */

#define TIGHTEST_TOLERANCE 1e-13
#define LONGEST_WATCHED_STEP 60.0 /* So that no step strides over a passing condition. */
/* How far past its crossing an event may lie, as a share of the time. The equations round a
   `floor` of time up from 1e-10 below a whole number, and an event must clear that margin. */
#define EVENT_SLACK 5e-10
#define LONGEST_PAUSE 0.05
enum { STAGES = 7, SIZE = N_STATES + 1, MOST_STEPS = 50000000 };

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

/* Tries a step to the time `end`. Returns the largest error, as a share of what is allowed. */
static double try_step(Model *m, double end, Trial *trial) {
    const double *const v = m->v, h = end - v[TIME];
    double sum[SIZE], worst = 0;
    copy(trial->slopes[0], v + DERIVATIVES, N_STATES);
    for (int stage = 1; stage < STAGES; stage++) {
        combine(sum, trial, WEIGHTS[stage], stage);
        for (int i = 0; i < N_STATES; i++) trial->x[i] = v[i] + h * sum[i];
        trial->x[TIME] = NODES[stage] == 1 ? end : v[TIME] + h * NODES[stage];
        if (N_GUESSES > 0 && !solve_loops(m, trial->x)) return INFINITY;
        slopes(trial->x, v, trial->slopes[stage]);
    }
    watch(m, trial->x, trial->margins);
    combine(sum, trial, ERRORS, STAGES);
    if (!are_finite(sum, N_STATES)) return INFINITY;
    for (int i = 0; i < N_STATES; i++)
        worst = larger(worst, fabs(sum[i]) / (fabs(trial->x[i]) + VARIABLES[i].nominal));
    return worst * h / m->tolerance;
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
    Trial trial;
    for (int count = 0; !failure && v[TIME] < end; count++) {
        if (count == MOST_STEPS)
            return "The equations are too stiff for this FMU's solver. Use Model Exchange.";
        know(m, KNOWS_SLOPES);
        const double left = end - v[TIME];
        const double wanted = is_watched ? smaller(m->step, LONGEST_WATCHED_STEP) : m->step;
        const double parts = ceil(left / wanted), h = parts > 1 ? left / parts : left;
        const double error = try_step(m, parts > 1 ? v[TIME] + h : end, &trial);
        const double growth = larger(0.9 * pow(larger(error, 2e-4), -0.2), 0.1);
        if (error > 1) {
            m->step = h * growth;
            if (h > rounding) continue;
            m->step = INFINITY;
            return "The equations cannot be solved: a slope or a state is not a finite number.";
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
