within GlucoFMU.Devices;
model Cgm "A glucose sensor with a drifting gain, an offset and coloured noise"
  extends Icons.Block;
  Interfaces.GlucoseInput interstitialGlucose(start=120) "Glucose where the sensor sits"
    annotation (Placement(transformation(extent={{-120,-10},{-100,10}})));
  Interfaces.GlucoseOutput cgm "The reading"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));

  parameter Units.Ratio gain = 0.942288 "Gain of a new sensor";
  parameter Units.Ratio gainPerDay = 0.00493988 "Term of the gain that is linear in age";
  parameter Units.Ratio gainPerSquareDay = -0.000584875 "Term that is quadratic in age";
  parameter Real lifeDays(min=1) = 10 "Age at which a new sensor takes over";
  parameter Units.Glucose offset = 6.3826 "Error that is independent of glucose";
  parameter Units.Glucose noiseSize(min=0) = 3.25164 "Standard deviation of each new draw";
  parameter Units.Ratio firstMemory = 1.26041 "Weight of the last value of the noise";
  parameter Units.Ratio secondMemory = -0.402223 "Weight of the value before that";
  parameter Units.Duration noisePeriod(min=1) = 5 "Time between draws";
  parameter Units.Glucose resolution(min=0) = 1 "Step of the display; 0 for none";
  parameter Units.Glucose lowest = 40 "Lower end of the range";
  parameter Units.Glucose highest = 400 "Upper end of the range";
  parameter Real seed(min=0, max=2147483645) = 0 "Chooses the noise; a whole number";
protected
  constant Real modulus = 2147483647 "Of the generator";
  constant Real pi = 3.141592653589793 "Half a turn";
  discrete Real radiusDraw "Of the Box-Muller transform";
  discrete Real angleDraw "Likewise";
  discrete Units.Glucose noise(start=0, fixed=true) "The present noise";
  discrete Units.Glucose olderNoise(start=0, fixed=true) "The noise before it";
  Real ageDays "Age of the sensor";
initial equation
  radiusDraw = nextDraw(floor(seed) + 1);
  angleDraw = nextDraw(radiusDraw);
equation
  when sample(noisePeriod*minute, noisePeriod*minute) then
    radiusDraw = nextDraw(pre(angleDraw));
    angleDraw = nextDraw(radiusDraw);
    olderNoise = pre(noise);
    noise = firstMemory*pre(noise) + secondMemory*pre(olderNoise)
      + noiseSize*sqrt(-2*log(radiusDraw/modulus))*cos(2*pi*angleDraw/modulus);
  end when;
  ageDays = noEvent(mod(time/(Units.day*minute), lifeDays));
  cgm = max(lowest, rounded(
    (gain + ageDays*(gainPerDay + ageDays*gainPerSquareDay))*interstitialGlucose + offset + noise,
    resolution, highest));
  annotation (
    Icon(graphics={
      Line(points={{-75,-30},{-45,-35},{-15,55},{20,10},{45,-30},{75,-20}},
        color={190,30,45}, thickness=0.5, smooth=Smooth.Bezier),
      Text(extent={{-94,-86},{94,-54}}, textString="CGM", textColor={95,95,95})}),
    Documentation(info="<html>
<p>The error model and its defaults are those of the average Dexcom G6 in Vettoretti et al. (2019),
Sensors 19:5320. The lag between blood and sensor belongs to the patient.</p>
</html>"));
end Cgm;
