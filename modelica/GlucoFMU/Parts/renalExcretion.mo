within GlucoFMU.Parts;
function renalExcretion "Glucose that the kidneys of a 70 kg adult excrete (Sorensen 1985)"
  input Units.Glucose g "Glucose in the kidneys";
  output Units.GlucoseRate rate "Excretion";
algorithm
  // The branches meet to within 0.12 mg/min, so no event is needed.
  rate := if noEvent(g < 460) then 71 + 71*tanh(0.011*(g - 460)) else 0.872*g - 330;
  annotation (
    Inline=true,
    Documentation(info="<html>
<p>Almost nothing below 200 mg/dL, and linear in glucose above 460 mg/dL.</p>
</html>"));
end renalExcretion;
