within GlucoFMU.Patients;
model SorensenT2D
  "Sorensen's whole-body model in type 2 diabetes: high fasting levels, weak beta cells"
  extends SorensenHealthy(
    fastingGlucose=180,
    fastingInsulin=19.6,
    alpha=0.615,
    beta=0.931,
    K=0.0572,
    gamma=2.366,
    M1=0.0499,
    M2=0.00015,
    phi1=0.0026,
    phi2=0.000099,
    liverSetPoint=metformin.setPoint);
  parameter Real metforminDose(unit="mg/d", min=0, max=3000) = 0
    "Metformin that is taken daily from the start; the fasting state is that before it";
  Parts.Metformin metformin(final dose=metforminDose) "Its effect on the liver";
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Rectangle(extent={{-94,-88},{94,-52}}, lineColor={255,255,255},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-94,-86},{94,-54}}, textString="Sorensen T2D", textColor={95,95,95})}),
    Documentation(info="<html>
<p><a href=\"modelica://GlucoFMU.Patients.SorensenHealthy\">SorensenHealthy</a> with a weak first
phase of release, and with <a href=\"modelica://GlucoFMU.Parts.Metformin\">Metformin</a> as an
option.</p>
<p>The pancreas has the values of Al Ahdab et al. (2020); fasting levels are the middles of the
ranges in Lopez-Palau et al. (2025). This is T2D-S. <code>resistantCurves = 1</code> gives T2D-R,
which is much harder to control.</p>
</html>"));
end SorensenT2D;
