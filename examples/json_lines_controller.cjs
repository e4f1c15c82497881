// A controller that speaks JSON lines. Try it with
// glucofmu run --controller "program:node examples/json_lines_controller.cjs" --out trial
let profiles, suspendMgDl;
const low = [];

function answer(request) {
  if (request.type === "start") {
    profiles = request.profiles;
    suspendMgDl = request.options.suspend_mg_dl ?? 80;
    return { protocol: 1 };
  }
  const { patient, cgm_mg_dl, announced_carbs_g } = request;
  if (cgm_mg_dl !== null) low[patient] = cgm_mg_dl < suspendMgDl; // null is a missed reading.
  return {
    basal_u_h: low[patient] ? 0 : profiles[patient].basal_u_h,
    bolus_u: announced_carbs_g / profiles[patient].carb_ratio_g_u,
  };
}

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const request = JSON.parse(line);
  console.log(JSON.stringify({ id: request.id, ...answer(request) }));
});
