within GlucoFMU.Parts;
block NonlinearGut "A stomach that empties fast when full or nearly empty, and slowly between"
  extends Icons.Block;
  parameter Units.RateConstant kmax "Fastest emptying, and the rate of grinding";
  parameter Units.RateConstant kmin "Slowest emptying";
  parameter Units.RateConstant kabs "Absorption from the intestine";
  parameter Units.Ratio b "Share of the meal left when emptying slows";
  parameter Units.Ratio d "Share of the meal left when emptying recovers";
  parameter Units.Ratio memoryScale = 1 "Weight of eaten carbohydrate in the remembered meal";
  input Units.CarbRate carbs "Carbohydrate being eaten";
  input Units.Ratio speed = 1 "Factor on the stomach's rates";
  output Units.CarbRate outflow = kabs*Qg "Carbohydrate that leaves the intestine";
  output Units.CarbAmount content = Qs1 + Qs2 + Qg "Carbohydrate eaten and not yet absorbed";
  Units.CarbAmount Qs1(nominal=10) "Solid contents of the stomach";
  Units.CarbAmount Qs2(nominal=10) "Liquid contents of the stomach";
  Units.CarbAmount Qg(nominal=10) "Contents of the intestine";
  Units.CarbAmount eaten(nominal=10) "All that has been eaten, times memoryScale";
  discrete Units.CarbAmount forgotten(start=0, fixed=true) "What had left the stomach by this meal";
  Units.CarbAmount D = eaten - forgotten "Remembered meal: leftovers, plus what is eaten since";
  Units.Ratio q "Share of the remembered meal that is in the stomach";
  Units.RateConstant kempt "Emptying of the stomach";
protected
  constant Units.Duration lead = 0.5 "Mean lead of a memory that is updated once a minute";
  constant Units.CarbAmount crumb = 1e-9 "Keeps q defined before the first meal";
  final parameter Units.RateConstant halfRange = (kmax - kmin)/2;
  final parameter Units.Ratio slowing = 2.5/(1 - b);
  final parameter Units.Ratio recovery = 2.5/d;
initial equation
  Qs1 = 0;
  Qs2 = 0;
  Qg = 0;
  eaten = 0;
equation
  q = (Qs1 + Qs2)/max(D + lead*memoryScale*carbs, crumb);
  kempt = speed*(kmin + halfRange*(tanh(slowing*(q - b)) - tanh(recovery*(q - d)) + 2));
  minute*der(Qs1) = carbs - speed*kmax*Qs1;
  minute*der(Qs2) = speed*kmax*Qs1 - kempt*Qs2;
  minute*der(Qg) = kempt*Qs2 - outflow;
  minute*der(eaten) = memoryScale*carbs;
  // An FMU never sees "carbs > 0" become true if the input rests at exactly 0.
  // Nor can D be a state with reinit: OpenModelica's CVODE misses a jump that an input causes.
  when carbs > 1e-6 then
    forgotten = eaten - (Qs1 + Qs2);
  end when;
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Gut", textColor={215,125,0})}),
    Documentation(info="<html>
<p>Dalla Man, Camilleri and Cobelli (2006), who define the meal size D for one meal only. Here D
restarts with each meal, as in simglucose, but grows continuously.</p>
</html>"));
end NonlinearGut;
