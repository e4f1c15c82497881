within GlucoFMU.Parts;
function urinaryLoss "Glucose that the kidneys filter and cannot take back"
  input Units.Glucose g "Glucose in plasma";
  input Real clearance(unit="mL/(kg.min)") "Of the glucose above the renal threshold";
  output Units.GlucoseRatePerKg rate "Loss in urine";
algorithm
  rate := 0.01*clearance*max(g - 180, 0);
  annotation (
    Inline=true,
    Documentation(info="<html>
<p>Nothing up to 180 mg/dL, and linear in the glucose above that.</p>
</html>"));
end urinaryLoss;
